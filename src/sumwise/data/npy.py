"""numpy's .npy format, without pickle."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from sumwise.checks import fits_in_memory


def read_npy(path: Path) -> np.ndarray:
    """The boolean, integer or floating-point array in a .npy file."""
    try:
        # Mapping checks the header against the file's length before anything is allocated,
        # and cannot unpickle.
        mapped = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise ValueError(f"{path} is damaged, or is not a .npy file of plain numbers") from error
    if mapped.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds values of type {mapped.dtype}, not real numbers")
    if mapped.ndim == 0:
        raise ValueError(f"{path} holds a single number, not rows of data")
    fits_in_memory(f"reading {path}", mapped.nbytes, "use a smaller file")
    return np.array(mapped, dtype=mapped.dtype.newbyteorder("="), order="C")
