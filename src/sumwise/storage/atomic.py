"""Replaces a file in one step, so that a failed write never harms the old one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def at_home(path: str | Path) -> Path:
    """With a leading ~ expanded. `Path.expanduser` would fail on a name such as ~draft."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def check_writable(path: str | Path) -> None:
    """Refuses, before any long work, a file name that could not be written afterwards."""
    target = at_home(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it exists and is not an ordinary file")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise ValueError(f"cannot write {path}: {folder} is not a folder that you can write to")
    try:
        with suppress(FileNotFoundError):
            target.open("rb+").close()
    except PermissionError:
        raise ValueError(
            f"cannot write {path}: it is read-only, or open in another program"
        ) from None


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yields a temporary name with the same suffix, and renames it to `path` on success."""
    check_writable(path)
    target = at_home(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".partial-{secrets.token_hex(6)}{target.suffix}")
    try:
        temporary.touch()
        mode = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        with suppress(OSError):  # a network share may have no modes
            temporary.chmod(mode)  # some writers swap in a private file of their own
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
