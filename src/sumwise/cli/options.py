"""Arguments that several commands take."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    import torch

    from sumwise.circuit import Circuit

Data = Annotated[
    str,
    Argument(
        help="An image folder, an image, an IDX or .npy file, or digits, mnist or fashion-mnist "
        "with :train (the default), :valid or :test."
    ),
]
Model = Annotated[Path, Argument(help="A model file.")]
Device = Annotated[str, Option(help="A torch device, such as cpu or cuda.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]


def device_named(name: str) -> "torch.device":
    import torch

    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"the device {name!r} is not available; try --device cpu") from error
    return torch.device(name)


def open_model(path: Path, device: str) -> "Circuit":
    from sumwise.circuit import load

    return load(path, device_named(device))


def refuse_overwriting(outputs: list[Path], inputs: list[Path]) -> None:
    sources = {path.expanduser().resolve() for path in inputs}
    for output in outputs:
        if output.resolve() in sources:
            raise ValueError(f"{output} is one of the inputs; choose another place for the output")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
