"""`sumwise score`."""

import json
import math
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from sumwise.cli.options import Data, Device, Json, Model, Seed, open_model
from sumwise.cli.reading import Reader, reads_tables

if TYPE_CHECKING:
    from sumwise.circuit import Circuit
    from sumwise.metrics import Score

METRICS = ("overfitting", "nccll", "inpainting-error", "sample-fid", "inpainting-fid")
FID_IMAGES_ON_CPU = 500


@reads_tables
def score(
    reader: Reader,
    model: Model,
    data: Data,
    metric: Annotated[
        list[str] | None, Option(help=f"Also print this; repeat for more: {', '.join(METRICS)}.")
    ] = None,
    train: Annotated[str | None, Option(help="The training data, for overfitting.")] = None,
    patches: Annotated[int, Option(min=1, help="For nccll, of each size in each image.")] = 3,
    fid_images: Annotated[
        int | None, Option(min=2, help="How many images FID takes. [default: 500 on a CPU]")
    ] = None,
    seed: Seed = 0,
    as_json: Json = False,
    device: Device = "auto",
) -> None:
    """Print the negative log-likelihood, in nats per row and bits per dimension."""
    import numpy as np

    from sumwise import metrics
    from sumwise.cli.pictures import as_values, black_and_white, takes_any_size
    from sumwise.data import load
    from sumwise.loading import holds_a_table_model

    wanted = {name for names in metric or () for name in names.replace("_", "-").split(",")}
    wanted |= {"overfitting"} if train else set()
    if unknown := wanted - set(METRICS):
        raise ValueError(f"a metric must be one of {', '.join(METRICS)}, not {unknown.pop()!r}")
    if "overfitting" in wanted and not train:
        raise ValueError("overfitting compares the data with the training data; add --train")
    if holds_a_table_model(model):
        from sumwise.cli import tables

        tables.refuse(metric=wanted)
        _show(tables.score(reader, model, data), {}, as_json)
        return
    circuit, more = open_model(model, device), dict[str, Any]()
    if takes_any_size(circuit):
        if wanted:
            raise ValueError(f"{wanted.pop()} needs a model of whole images, and not of patches")
        result = _score_of_pictures(circuit, data)
    elif not len(values := as_values(circuit, load(data, streams=not wanted))):
        result = None
    else:
        result = metrics.score(circuit, values)
        if train:
            seen = metrics.score(circuit, as_values(circuit, load(train)))
            more["overfitting"] = metrics.degree_of_overfitting(seen.bpd, result.bpd)
        if "nccll" in wanted:
            more |= metrics.nccll(circuit, values, patches=patches, seed=seed).flat()
        if "inpainting-error" in wanted:
            more["inpainting_error"] = metrics.inpainting_error(circuit, values, seed=seed)
        if wanted & {"sample-fid", "inpainting-fid"}:
            count = fid_images or (FID_IMAGES_ON_CPU if circuit.root.is_cpu else None)
            # Data is often sorted by class.
            real = values[np.sort(np.random.default_rng(seed).permutation(len(values))[:count])]
            (black, white), features = (
                black_and_white(circuit),
                metrics.inception(circuit.root.device),
            )
            judge, more["fid_images"] = metrics.FID(real, white, black, features), len(real)
            if "sample-fid" in wanted:
                more["sample_fid"] = judge.of_samples(circuit, seed)
            if "inpainting-fid" in wanted:
                more["inpainting_fid"] = judge.of_inpaintings(circuit, seed=seed)

    _show(result or metrics.Score(0, math.nan, math.nan), more, as_json, takes_any_size(circuit))


def _show(result: "Score", more: dict[str, Any], as_json: bool, is_bound: bool = False) -> None:
    if as_json:  # JSON has no NaN or infinity
        figures = result._asdict() | more
        print(json.dumps({k: v if math.isfinite(v) else None for k, v in figures.items()}))
    elif result.rows:
        bound = "at most " * is_bound
        print(f"{result.rows:,} rows: {bound}{result.nll:.3f} nats per row, {result.bpd:.4f} bpd")
        for name, figure in more.items():
            print(f"{name:<24}{figure:.5g}")
    else:
        print("0 rows")


def _score_of_pictures(circuit: "Circuit", source: str) -> "Score | None":
    from sumwise import metrics, photos
    from sumwise.checks import naming
    from sumwise.cli.albums import album

    pictures, nats, count = album(source), 0.0, 0
    for name, read in pictures.items():
        pixels = read().pixels
        with naming(name):
            nats -= photos.log_prob(circuit, pixels)
        count += math.prod(pixels.shape[:2] + circuit.structure.shape[2:])
    if not pictures:
        return None
    return metrics.Score(len(pictures), nats / len(pictures), nats / count / math.log(2))
