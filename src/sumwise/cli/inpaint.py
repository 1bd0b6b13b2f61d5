"""`sumwise inpaint`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Option

from sumwise.cli.options import Data, Device, Model, Seed, open_model, refuse_overwriting


def inpaint(
    model: Model,
    images: Data,
    mask: Annotated[
        str,
        Option(
            help="An image, white where pixels are missing, or left, right, top, bottom or centre."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")],
    method: Annotated[str, Option(help="mean, mode or sample.")] = "mean",
    limit: Annotated[int | None, Option(min=0, help="Take only this many images.")] = None,
    overview: Annotated[
        Path | None, Option(help="Also draw the first 16, before and after, in this PNG.")
    ] = None,
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Fill in missing pixels. Known pixels are left as they are."""
    import numpy as np
    import torch

    from sumwise.cli.pictures import as_pictures, as_values, grey_levels, numbered, write_array
    from sumwise.data import load, read_mask, write_image
    from sumwise.plots import save_inpaintings
    from sumwise.presets import is_image
    from sumwise.storage import check_writable, replacing

    if method not in ("mean", "mode", "sample"):
        raise ValueError(f"the method must be mean, mode or sample, not {method!r}")
    if overview and overview.suffix.lower() != ".png":
        raise ValueError(f"the overview must be a .png file, not {overview}")
    circuit, data = open_model(model, device), load(images)
    shape = circuit.structure.shape
    if not is_image(shape):
        raise ValueError(f"the model's rows have shape {list(shape)} and are not images")
    missing = read_mask(mask, (shape[0], shape[1]))
    values = as_values(circuit, data, missing)[:limit]

    # Real-valued arrays would lose their known values in 8 bits.
    as_array = data.names is None and grey_levels(circuit) is None
    names = ["inpainted.npy"] if as_array else _png_names(data.names) or numbered(len(values))
    targets = [output / name for name in names[: None if as_array else limit]]
    sources = [model, Path(mask), Path(images), *(Path(images, name) for name in data.names or ())]
    refuse_overwriting([output, *targets, *([overview] if overview else [])], sources)
    for target in [*targets[:1], *([overview] if overview else [])]:
        check_writable(target)

    torch.manual_seed(seed)
    known = ~missing.reshape(missing.shape + (1,) * (len(shape) - 2))
    posterior = circuit.given(values, observed=known)
    filled = (
        (posterior.sample() if method == "sample" else getattr(posterior, method)).cpu().numpy()
    )
    output.mkdir(parents=True, exist_ok=True)
    pictures = as_pictures(circuit, filled.round() if grey_levels(circuit) else filled)
    if as_array:
        write_array(targets[0], filled)
    else:
        for target, picture in zip(targets, pictures, strict=True):
            write_image(target, picture)
    if overview and len(values):
        originals = as_pictures(circuit, np.nan_to_num(values[:16]))
        with replacing(overview) as temporary:
            save_inpaintings(temporary, originals, missing, {method: pictures[:16]})
    print(f"Wrote {len(values):,} images to {output}.")


def _png_names(names: tuple[str, ...] | None) -> list[str]:
    """Each name as a PNG's. Where a.jpg would collide with a.png, it becomes a.jpg.png."""
    paths = [Path(name) for name in names or ()]
    stems = Counter(str(path.with_suffix("")).lower() for path in paths)

    def renamed(path: Path) -> str:
        if path.suffix.lower() == ".png":
            return str(path)
        alone = stems[str(path.with_suffix("")).lower()] == 1
        return f"{path.with_suffix('') if alone else path}.png"

    return list(map(renamed, paths))
