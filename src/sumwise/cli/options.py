"""Arguments that several commands take."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

if TYPE_CHECKING:
    import torch

    from sumwise.circuit import Circuit

Word = str | None
Data = Annotated[
    str,
    Argument(
        help="A table, an image folder, an image, an IDX or .npy file, or digits, mnist or "
        "fashion-mnist with :train (the default), :valid or :test."
    ),
]
Model = Annotated[Path, Argument(help="A model file.")]
Device = Annotated[
    str,
    Option(help="A torch device, such as cpu or cuda:1; auto takes a CUDA card if there is one."),
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes every random choice.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Conditions = Annotated[
    list[str] | None,
    Option(help="For a table, such as 'mass > 4500' or 'island in (A, B)'. Repeat for more."),
]
MASK_HELP = (
    "An image, white where pixels are missing; a folder of those, named like the images; "
    "transparent; or left, right, top, bottom or centre."
)


def device_named(name: str) -> "torch.device":
    import torch

    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"the device {name!r} is not available; try --device cpu") from error
    return torch.device(name)


def open_model(path: Path, device: str) -> "Circuit":
    from sumwise.circuit import load
    from sumwise.loading import holds_a_table_model

    if holds_a_table_model(path):
        raise ValueError(f"{path} is a model of a table, and not of images or arrays")
    return load(path, device_named(device))


def paths_in(source: str) -> list[Path]:
    from sumwise.data import image_files, is_named

    return [] if is_named(source) else [Path(source), *image_files(source).values()]


def check_outputs(files: list[Path], inputs: list[Path], folder: Path | None = None) -> None:
    """Refuses, before any work, outputs that are inputs, each other, or not writable."""
    from sumwise.storage import at_home, check_writable

    def identity(path: Path) -> object:
        """Some disks ignore case, so different names may be one file."""
        status = path.stat() if path.exists() else None
        return (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()

    sources, taken = {identity(at_home(path)) for path in inputs}, set()
    for output in [*([folder] if folder else []), *files]:
        if (target := identity(output)) in sources:
            raise ValueError(f"{output} is one of the inputs; choose another place for the output")
        if target in taken:
            raise ValueError(f"two of the outputs would both be {output}")
        taken.add(target)
    for file in files:
        check_writable(file)


def say(message: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr, flush=True)
