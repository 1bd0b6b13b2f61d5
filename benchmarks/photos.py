"""Repairs scattered 5 x 5 holes in the part of a photograph that the model did not see.

    python benchmarks/photos.py [--minutes 2] [--colour] [--picture FILE.png]

It fits the left three quarters and repairs the right quarter, through the commands.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from skimage.restoration import inpaint_biharmonic
from sklearn.datasets import load_sample_image

import sumwise as sw
from sumwise.photos import splines

MASKS = 5
PIXELS_PER_HOLE = 300


def command(*words):
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "sumwise", *map(str, words)], check=True, stdout=sys.stderr
    )
    return time.perf_counter() - began


def scattered(shape, seed):
    random, missing = np.random.default_rng(seed), np.zeros(shape, bool)
    for top, left in random.integers(
        np.subtract(shape, 4), size=(missing.size // PIXELS_PER_HOLE, 2)
    ):
        missing[top : top + 5, left : left + 5] = True
    return missing


def classical(picture, missing):
    diffused = picture.astype(np.float32)
    splines.diffuse(diffused, missing)
    return {
        "nearest": picture[*distance_transform_edt(missing, return_indices=True)[1]],
        "diffusion": diffused,
        "biharmonic": 255 * inpaint_biharmonic(picture, missing, channel_axis=-1),
        "our spline alone": splines.guess(picture, missing).values.clip(0, 255),
    }


def repairs(folder, train, test, minutes):
    masks = np.stack([scattered(test.shape[:2], seed) for seed in range(MASKS)])
    sw.data.write_image(folder / "train.png", train)
    for seed, missing in enumerate(masks):
        sw.data.write_image(folder / f"masks/{seed}.png", missing * np.uint8(255))
        sw.data.write_image(folder / f"holes/{seed}.png", test * ~missing[..., None])
    model = folder / f"{minutes}.safetensors"
    command("fit", folder / "train.png", "-o", model, "--minutes", minutes, "--resume")
    seconds = command(
        "inpaint", model, folder / "holes", "--mask", folder / "masks", "-o", folder / "out"
    )
    each = [classical(test, missing) for missing in masks]
    fills = {name: np.stack([one[name] for one in each]) for name in each[0]}
    fills["sumwise"] = sw.data.load(folder / "out").values
    errors = {
        name: np.square(fill - test.astype(float))[masks].mean() for name, fill in fills.items()
    }
    print(
        f"{folder.name}: nearest {10 * np.log10(255**2 / errors['nearest']):.2f} dB; gains:",
        end=" ",
    )
    gains = (f"{name} {10 * np.log10(errors['nearest'] / e):.2f}" for name, e in errors.items())
    print(", ".join(gains), f"({seconds:.1f} s for {MASKS} repairs)", flush=True)
    return [test * ~masks[0, ..., None], fills["sumwise"][0], test]


def colour_gain(name, train, test):
    """Bits for each value of held-out detail, after equally many steps."""
    data = sw.data.Dataset(sw.photos.patches(train, 64_000).values, 256)
    held_out = sw.photos.patches(test, 2000).values
    recipe = sw.presets.recipe("default", data, sw.presets.Choices(epochs=1), are_patches=True)
    pixel_is_a_leaf = replace(recipe, split_channels=False, units=(64, 64, 128))
    for label, way in [("dependent", recipe), ("independent given the unit", pixel_is_a_leaf)]:
        torch.manual_seed(0)
        way.fit(model := way.build((16, 16, 3)), data.values, progress=False)
        print(f"{name}, channels {label}: {sw.score(model, held_out).bpd:.3f} bpd", flush=True)
    apart = []
    for channel in range(3):
        way = replace(recipe, units=(64, 64, 128))
        way.fit(model := way.build((16, 16)), data.values[..., channel], progress=False)
        apart.append(sw.score(model, held_out[..., channel]).bpd)
    print(f"{name}, a model for each channel: {np.mean(apart):.3f} bpd", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", default="2")
parser.add_argument("--colour", action="store_true", help="also measure the gain from colour")
parser.add_argument("--picture", help="draw holes, repair and truth here")
parser.add_argument("--folder", type=Path, default=Path("benchmark-models"))
arguments, rows = parser.parse_args(), []
for name in ("china", "flower"):
    train, test = np.split(load_sample_image(f"{name}.jpg"), [480], axis=1)
    rows += [p[210:330] for p in repairs(arguments.folder / name, train, test, arguments.minutes)]
    if arguments.colour:
        colour_gain(name, train, test)
if arguments.picture:
    sheet = sw.plots.contact_sheet(np.stack(rows).repeat(2, 1).repeat(2, 2), columns=3)
    sw.data.write_image(arguments.picture, sheet)
