"""Tensors and a JSON description, to one safetensors file and back."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from sumwise.checks import fits_in_memory
from sumwise.storage.atomic import at_home, replacing


def checksum(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """The CRC-32 of the text, then of each tensor's bytes in order of name."""
    total = zlib.crc32(text.encode())
    for name in sorted(tensors):
        tensor = torch.atleast_1d(tensors[name].detach())
        # In blocks, since data may be mapped from a file, and its mask broadcast.
        for block in tensor.split(1 + 2**24 * len(tensor) // max(tensor.numel(), 1)):
            if len(flat := block.cpu().contiguous().view(-1)):
                total = zlib.crc32(flat.view(torch.uint8).numpy().data, total)
    return f"{total:08x}"


def write(
    path: str | Path, kind: str, version: int, tensors: Mapping[str, Tensor], description: Any
) -> None:
    on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    addresses = Counter(tensor.untyped_storage().data_ptr() for tensor in on_host.values())
    for name, tensor in on_host.items():  # safetensors refuses weights that are tied
        if addresses[tensor.untyped_storage().data_ptr()] > 1:
            on_host[name] = tensor.clone()
    text = json.dumps(description, separators=(",", ":"))
    metadata = {
        "format": f"sumwise {kind}",
        "version": str(version),
        "description": text,
        "crc32": checksum(on_host, text),
    }
    with replacing(path) as temporary:
        try:
            safetensors.torch.save_file(on_host, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error


def read(path: str | Path, kind: str, version: int) -> tuple[dict[str, Tensor], Any]:
    """What `write` wrote, in this version or an earlier one.

    The tensors are mapped from the file: copy what must outlive it.
    """
    if not (path := at_home(path)).is_file():
        raise ValueError(f"there is no {kind} file at {path}")
    path.open("rb").close()  # safetensors reports a lack of permission as a missing file
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"sumwise {kind}":
                raise ValueError(f"{path} is not a sumwise {kind} file")
            if metadata.get("version") not in [str(n + 1) for n in range(version)]:
                raise ValueError(
                    f"{path} has format version {metadata.get('version')} and this sumwise reads "
                    f"up to version {version}; upgrade sumwise"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is damaged or is not a sumwise {kind} file ({error})") from error
    text = metadata.get("description", "")
    if metadata.get("crc32") != checksum(tensors, text):
        raise ValueError(f"{path} is damaged: its contents do not match its checksum")
    return tensors, json.loads(text)


def kind_of(path: str | Path) -> str | None:
    """None for what `read` would refuse at once."""
    try:
        with safetensors.safe_open(at_home(path), "pt") as file:
            return (file.metadata() or {}).get("format", "").removeprefix("sumwise ")
    except (OSError, safetensors.SafetensorError):
        return None


@contextmanager
def opening(path: str | Path, tensors: Mapping[str, Tensor]) -> Iterator[None]:
    """Names the file in whatever goes wrong while a model is built from it."""
    size = sum(tensor.nbytes for tensor in tensors.values())
    fits_in_memory(f"the model in {path}", size, "free some, or use a larger machine")
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot open {path}: {error}") from error
    except (LookupError, TypeError, RuntimeError, AttributeError, OverflowError) as error:
        raise ValueError(f"{path} is damaged: its description does not fit its weights") from error
