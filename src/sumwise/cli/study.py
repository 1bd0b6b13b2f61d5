"""`sumwise study`."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from sumwise.cli.options import Data, Device, say


def study(
    data: Data,
    output: Annotated[Path, Option("--output", "-o", help="The folder for runs and the report.")],
    file: Annotated[
        str,
        Option(
            help="A TOML study file, or thesis, patch-sizes, overlapping, blend, optimisers, "
            "structures, colour or sparse-dense."
        ),
    ] = "thesis",
    seeds: Annotated[int | None, Option(help="Runs of each model. [default: 5]")] = None,
    preset: Annotated[
        str | None, Option(help="default, or thesis for its 430 million parameters.")
    ] = None,
    fid_images: Annotated[
        int | None, Option(help="Compute FID on this many images. [default: none on a CPU]")
    ] = None,
    device: Device = "auto",
) -> None:
    """Compare training objectives over several seeds. Repeat the command to go on."""
    from sumwise.cli import ranks
    from sumwise.study import conduct, read_study

    plan = read_study(file)
    plan = replace(plan, circuit=replace(plan.circuit, preset=preset or plan.circuit.preset))
    if seeds is not None:
        plan = replace(plan, seeds=seeds)
    if fid_images is not None:
        plan = replace(plan, metrics=replace(plan.metrics, fid_images=fid_images))
    with ranks.joined(device, patience=timedelta(days=30)) as place:
        try:
            print(f"Wrote {conduct(data, output, plan, place)}.")
        except KeyboardInterrupt:
            say("Interrupted: the same command goes on from here.")
            raise Exit(130) from None
