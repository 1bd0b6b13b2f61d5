"""What every reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows of data, with what their source says about them.

    Attributes:
        values: [rows, *event shape], writable, in native byte order.
        levels: The number of grey levels, where the source states it.
        names: Each row's file, relative to the folder, when the rows come from image files.
    """

    values: np.ndarray
    levels: int | None = None
    names: tuple[str, ...] | None = None
