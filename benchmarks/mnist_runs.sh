#!/usr/bin/env bash
# Fits MNIST three ways on the Poon-Domingos structure, then scores, samples and inpaints.
# Usage: benchmarks/mnist_runs.sh DIR [MINUTES], with sumwise on the PATH.
set -euo pipefail
folder=$1 minutes=${2:-20}

run() {
    local name=$folder/$1
    shift
    sumwise fit mnist -o "$name.safetensors" --structure poon-domingos --layer tucker --units 16 \
        --minutes "$minutes" "$@"
    sumwise score "$name.safetensors" mnist:test
    sumwise sample "$name.safetensors" -n 64 -o "$name-samples.png"
    sumwise inpaint "$name.safetensors" mnist:test --limit 16 --mask bottom -o "$name-filled" \
        --overview "$name-inpaintings.png"
}

run adam
run grid --objective grid:8:0.8889
run em --optimizer em
