"""Joins the process group that torchrun describes."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from datetime import timedelta

import torch
from torch import distributed

from sumwise.cli.options import device_named


@contextmanager
def joined(device: str, patience: timedelta | None = None) -> Iterator[torch.device]:
    """This process's device. Only the first process prints results.

    `patience` is how long one process may wait for another.
    """
    place = device_named(device)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield place
        return
    if place.type == "cuda":
        place = device_named(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(place)
    distributed.init_process_group("nccl" if place.type == "cuda" else "gloo", timeout=patience)
    try:
        with redirect_stdout(io.StringIO()) if distributed.get_rank() else nullcontext():
            yield place
    finally:
        distributed.destroy_process_group()
