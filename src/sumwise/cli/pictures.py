"""Between a model's values and 8-bit pictures."""

from pathlib import Path

import numpy as np

from sumwise.circuit import Circuit
from sumwise.data import Dataset, from_pixels, to_pixels
from sumwise.presets import is_image
from sumwise.storage import replacing


def grey_levels(model: Circuit) -> int | None:
    """How many grey levels the model's images have, or None if its rows are not such images."""
    if not is_image(model.structure.shape):
        return None
    if isinstance(stated := model.metadata.get("levels"), int):
        return stated
    top = max(leaf.bounds[1] for leaf in set(model.leaves))
    return int(top) + 1 if 0 < top < np.inf else None


def as_pictures(model: Circuit, values: np.ndarray) -> np.ndarray:
    """uint8 images. Without grey levels, 0 to 1 runs from black to white."""
    shape = model.structure.shape
    if not is_image(shape):
        raise ValueError(f"the model's rows have shape {list(shape)} and are not images; use .npy")
    pictures = to_pixels(values, grey_levels(model) or 2)
    return pictures[..., 0] if shape[2:] == (1,) else pictures


def as_values(model: Circuit, data: Dataset, missing: np.ndarray | None = None) -> np.ndarray:
    """The data in the model's terms, ignoring whatever is painted on the `missing` pixels."""
    values, shape = data.values, model.structure.shape
    if data.names is not None and is_image(shape) and values.shape[1:3] == shape[:2]:
        values = values.reshape(*values.shape[:3], -1).copy()
        if missing is not None:
            values[:, missing] = 0
        if shape[2:] == (3,):
            values = np.broadcast_to(values, (len(values), *shape))
        elif (values == values[..., :1]).all():
            values = values[..., 0].reshape(-1, *shape)
        levels = grey_levels(model)
        values = from_pixels(values, levels) if levels else values / 255
    if values.shape[1:] != shape:
        raise ValueError(
            f"the data's rows have shape {list(values.shape[1:])}, "
            f"but the model takes {list(shape)}"
        )
    return values


def numbered(count: int) -> list[str]:
    return [f"{number:0{max(5, len(str(count)))}}.png" for number in range(count)]


def write_array(path: Path, values: np.ndarray) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, values)
