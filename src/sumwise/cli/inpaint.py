"""`sumwise inpaint`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sumwise.cli.options import (
    MASK_HELP,
    Data,
    Device,
    Model,
    Seed,
    check_outputs,
    open_model,
    paths_in,
    say,
)


def inpaint(
    model: Model,
    images: Data,
    mask: Annotated[str, Option(help=MASK_HELP)],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the results.")],
    method: Annotated[
        str | None, Option(help="mean, mode or sample. [default: mean, unless --samples]")
    ] = None,
    samples: Annotated[
        int | None, Option(min=1, help="Draw this many of each image, as NAME-1.png and so on.")
    ] = None,
    uncertainty: Annotated[
        bool, Option("--uncertainty", help="Also draw each pixel's deviation, in uncertainty/.")
    ] = False,
    limit: Annotated[int | None, Option(min=0, help="Take only this many images.")] = None,
    overview: Annotated[
        Path | None, Option(help="Also draw the first 16, before and after, in this PNG.")
    ] = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> None:
    """Fill in missing pixels. Known pixels are left as they are."""
    import numpy as np
    import torch

    from sumwise.cli import repairs
    from sumwise.cli.albums import Masks
    from sumwise.cli.pictures import png_names, write_array
    from sumwise.data import image_files, write_image, write_picture

    method = method or ("sample" if samples else "mean")
    if method not in ("mean", "mode", "sample"):
        raise ValueError(f"the method must be mean, mode or sample, not {method!r}")
    if samples and method != "sample":
        raise ValueError(f"--samples draws samples, so it does not go with --method {method}")
    if overview and overview.suffix.lower() != ".png":
        raise ValueError(f"the overview must be a .png file, not {overview}")
    masks = Masks(mask)
    job = repairs.job_for(open_model(model, device), images, masks, limit)

    names = ["inpainted.npy"] if job.is_array else png_names(job.names)[:limit]
    marks = [f"-{number + 1}" for number in range(samples)] if samples else [""]
    targets = [[(output / n).with_stem(Path(n).stem + mark) for mark in marks] for n in names]
    maps = [output / "uncertainty" / name for name in names if uncertainty]
    check_outputs(
        [*(path for paths in targets for path in paths), *maps, *([overview] if overview else [])],
        [model, *paths_in(images), *masks.paths],
        output,
    )

    is_beside = any(
        path.resolve().parent == output.resolve() for path in image_files(images).values()
    )
    if is_beside and (taken := [path for paths in targets for path in paths if path.exists()]):
        raise ValueError(f"{taken[0]} lies beside the input, and may be an original; change -o")
    torch.manual_seed(seed)
    results, first = job.results(method, len(marks), uncertainty), []
    output.mkdir(parents=True, exist_ok=True)
    if job.is_array:
        every = list(results)
        first = [result.shrunk() for result in every[:16]]
        shape = len(every), *job.model.structure.shape
        for number, target in enumerate(targets[0]):
            write_array(target, np.reshape([result.values[number] for result in every], shape))
        for target in maps:
            write_array(target, np.reshape([result.deviation for result in every], shape[:3]))
    for row, result in enumerate(results):
        if not result.missing.any():
            say(f"The mask marks no pixel of {job.names[row]}, so it is unchanged.")
        for target, shades in zip(targets[row], result.shades, strict=True):
            write_picture(target, result.picture.filled(result.missing, shades))
        if uncertainty:
            write_image(maps[row], repairs.deviation_picture(result.deviation))
        if overview and row < 16:
            first.append(result.shrunk())
    if overview and first:
        repairs.draw_overview(overview, first, method)
    print(f"Wrote {len(job.names[:limit]):,} images to {output}.")
