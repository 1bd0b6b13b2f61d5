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
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "RANK" not in os.environ:
        yield device_named(device)
        return
    if on_card := device.startswith("cuda") or (device == "auto" and torch.cuda.is_available()):
        device = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    place = device_named(device)
    if on_card:
        torch.cuda.set_device(place)
    distributed.init_process_group("nccl" if on_card else "gloo", timeout=patience)
    with redirect_stdout(io.StringIO()) if distributed.get_rank() else nullcontext():
        yield place
    # Not after an error: NCCL would wait here for processes that are waiting for this one.
    distributed.destroy_process_group()
