"""Does the runs that are not yet done, and writes the report."""

import importlib.util
import json
import sys
import time
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import torch

from sumwise.checks import naming
from sumwise.metrics.patch_score import checked_sizes
from sumwise.storage import at_home, check_writable, replacing
from sumwise.study.measures import Examiner
from sumwise.study.report import write_report
from sumwise.study.runs import Arm, Run, arm_for
from sumwise.study.settings import Study, checked_study, read_study
from sumwise.study.splits import read_splits
from sumwise.training.team import Team

EXAMINING = 1.25  # a run's time over its training's, until some are measured


def conduct(
    source: str,
    folder: str | Path,
    study: Study | None = None,
    device: str | torch.device = "cpu",
    progress: bool = True,
) -> Path:
    """Returns the report's path. In a process group, every process calls this with one folder."""
    study, folder = checked_study(study or read_study()), at_home(folder)
    device = torch.device(device)
    team, report = Team.joined(device), folder / "report.html"
    check_writable(report)
    whole = read_splits(str(source), study.data)
    splits = {images: whole.only(images) for images in {model.images for model in study.models}}
    wanted = study.metrics.fid_images
    images = (
        (study.metrics.rows if device.type == "cuda" and _has_timm() else 0)
        if wanted is None
        else wanted
    )
    metrics = replace(
        study.metrics,
        sizes=checked_sizes(study.metrics.sizes, whole.shape),
        fid_images=min(images, study.metrics.rows, *(len(own.test) for own in splits.values())),
    )
    study, arms = replace(study, metrics=metrics), []
    for model in study.models:
        with naming(model.name):
            arms.append(arm_for(study, model, splits[model.images], device))
    runs = [Run(arm, seed, folder / "runs", metrics) for seed in range(study.seeds) for arm in arms]
    pending = list({run.result_path: run for run in runs if not run.result_path.exists()}.values())
    team.insist_on_same({"runs to do": [run.result_path.name for run in pending]})

    def say(message: str) -> None:
        if progress:
            print(f"[{team.rank}] " * (team.size > 1) + message, file=sys.stderr, flush=True)

    mine, examiner = pending[team.rank :: team.size], Examiner(metrics, device)
    if mine and metrics.fid_images:
        _ = examiner.features  # a missing network is an error now, and not after a run
    guesses: dict[Arm, float] = {}
    for arm in dict.fromkeys(run.arm for run in mine):
        with naming(arm.name):
            guesses[arm] = EXAMINING * arm.seconds(device)
    left, guessed, spent = sum(guesses[run.arm] for run in mine), 0.0, 0.0
    if mine:
        done = sum(run.result_path.exists() for run in runs)
        say(
            f"{done} of {len(runs)} runs are done; {len(mine)} more here take about {_clock(left)}."
        )
    for number, run in enumerate(mine, 1):
        began = time.monotonic()
        with naming(f"{run.arm.name}, seed {run.seed}"):
            result = examiner.examine(run.trained(device), run.arm.splits, run.seed)
        with replacing(run.result_path) as temporary:
            temporary.write_text(json.dumps(result))
        if not study.keep_models:
            run.model_path.unlink()
        guessed, spent = guessed + guesses[run.arm], spent + time.monotonic() - began
        say(
            f"{number}/{len(mine)} {run.arm.name}, seed {run.seed}: "
            f"{result['figures']['test_bpd']:.4f} test bpd; "
            f"{_clock((left - guessed) * spent / guessed)} to go"
        )
    team.greatest(0)
    if team.leads:
        write_report(report, str(source), study, runs)
    return report


def _has_timm() -> bool:
    return importlib.util.find_spec("timm") is not None


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(max(seconds, 0))))
