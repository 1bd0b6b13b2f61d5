"""One self-contained page, and its numbers as CSV."""

import math
from pathlib import Path
from typing import Any

import jinja2

from sumwise.storage import replacing
from sumwise.storage.tables import write_csv
from sumwise.study import figures as draw
from sumwise.study.measures import INPAINTED_ROWS, shown_holes
from sumwise.study.published import published
from sumwise.study.runs import Arm, Run
from sumwise.study.settings import Data, Study
from sumwise.study.statistics import Contrast, contrasts, interval

LABELS = {
    "train_bpd": "Train bpd",
    "test_bpd": "Test bpd",
    "overfitting": "Overfitting, %",
    "sample_fid": "Sample FID",
    "nccll": "NCCLL",
    "inpainting_error": "Inpainting error",
    "inpainting_fid": "Inpainting FID",
}


def write_report(path: Path, source: str, study: Study, runs: list[Run]) -> None:
    results: dict[Arm, list[dict[str, Any]]] = {}
    for run in runs:
        results.setdefault(run.arm, []).append(run.result())
    figures = {
        arm.name: {key: [seed["figures"][key] for seed in seeds] for key in seeds[0]["figures"]}
        for arm, seeds in results.items()
    }
    summary = {name: {key: interval(x) for key, x in own.items()} for name, own in figures.items()}
    answers = [(question.text, contrasts(question, figures)) for question in study.questions]
    is_same_data = study.data == Data() and study.metrics.rows >= 10_000
    thesis = {
        arm.name: published(source, type(arm.recipe.optimizer).__name__, arm.objective)
        for arm in results
        if arm.is_published and is_same_data
    }

    keys = list(next(iter(figures.values())))
    write_csv(
        path.with_name("runs.csv"),
        ["model", "seed", *keys, "file"],
        (
            [
                run.arm.name,
                run.seed,
                *(figures[run.arm.name][k][run.seed] for k in keys),
                run.model_path.name,
            ]
            for run in runs
        ),
    )
    write_csv(
        path.with_name("summary.csv"),
        ["model", "metric", "mean", "margin", "published"],
        (
            [name, key, *own[key], thesis.get(name, {}).get(key)]
            for name, own in summary.items()
            for key in keys
        ),
    )
    write_csv(
        path.with_name("contrasts.csv"),
        [*Contrast._fields, "verdict"],
        ([*contrast, contrast.verdict] for _, found in answers for contrast in found),
    )

    sizes = {
        f"nccll_{h}x{w}": f"NCCLL {h} \N{MULTIPLICATION SIGN} {w}"
        for h, w in study.metrics.sizes or ()
    }
    tables = {
        "Likelihood": ["train_bpd", "test_bpd", "overfitting", "sample_fid"],
        "Inpainting": [*sizes, "nccll", "inpainting_error", "inpainting_fid"],
    }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sumwise.study", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        study=study,
        source=Path(source).name,
        arms={arm: seeds[0]["parameters"] for arm, seeds in results.items()},
        answers=answers,
        tables={title: [key for key in listed if key in keys] for title, listed in tables.items()},
        labels=LABELS | sizes,
        summary=summary,
        thesis=thesis,
        cell=_cell,
        inpainted_rows=INPAINTED_ROWS,
        curves=draw.learning_curves({a.name: [s["curve"] for s in r] for a, r in results.items()}),
        scatter=draw.overfitting_against_likelihood(figures),
        galleries=_galleries(study, {arm: seeds[0] for arm, seeds in results.items()}),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, "utf-8")


def _galleries(study: Study, first: dict[Arm, dict[str, Any]]) -> dict[str, list[tuple[str, str]]]:
    samples, inpaintings, shown = [], [], None
    for arm, result in first.items():
        levels = arm.splits.levels
        if arm.splits is not shown:
            shown, (originals, holes) = arm.splits, shown_holes(arm.splits, study.metrics)
            inpaintings.append(("Originals", draw.strip(originals, levels)))
            inpaintings.append(("Hidden", draw.strip(originals, levels, holes)))
        samples.append((arm.name, draw.strip(result["samples"], levels)))
        inpaintings.append((arm.name, draw.strip(result["inpaintings"], levels)))
    patches = [
        (arm.name, draw.patches_strip(arm)) for arm in first if not arm.objective.is_likelihood
    ]
    return {
        "Samples": samples,
        "Inpaintings, by the posterior mean": inpaintings,
        "Patches of consecutive steps": patches,
    }


def _cell(metric: str, mean: float, margin: float, sign: str = "") -> str:
    factor = 100 if metric == "overfitting" else 1
    digits = 4 if metric.startswith("nccll") or metric.endswith("bpd") else 2
    spread = "" if math.isnan(margin) else f" ± {factor * margin:.{digits}f}"
    return f"{factor * mean:{sign}.{digits}f}{spread}"
