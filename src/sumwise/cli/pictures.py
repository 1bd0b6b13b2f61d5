"""Between a model's values and 8-bit pictures."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from sumwise.circuit import Circuit
from sumwise.data import Dataset, from_pixels, to_pixels
from sumwise.presets import is_image
from sumwise.storage import replacing


def shading(data: Dataset) -> dict[str, Any]:
    """What a model must remember to draw this data: its grey levels, or its black and white."""
    if data.levels is not None:
        return {"levels": data.levels}
    values = np.ma.masked_invalid(data.surveyed)
    low, high = (float(values.min()), float(values.max())) if values.count() else (0.0, 1.0)
    usual = [[0, white] for white in (1, 255) if low >= 0 and white / 4 <= high <= white]
    return {"range": usual[0] if usual else [low, high if high > low else low + 1]}


def takes_any_size(model: Circuit) -> bool:
    return "patch" in model.metadata


def grey_levels(model: Circuit) -> int | None:
    """How many grey levels the model's images have, or None if its rows are not such images."""
    if not is_image(model.structure.shape):
        return None
    if isinstance(stated := model.metadata.get("levels"), int):
        return stated
    top = max(leaf.bounds[1] for leaf in set(model.leaves))
    return int(top) + 1 if 0 < top < np.inf else None


def black_and_white(model: Circuit) -> tuple[float, float]:
    levels = grey_levels(model)
    return (0, levels - 1) if levels else tuple(model.metadata.get("range", (0, 1)))


def as_shades(model: Circuit, values: np.ndarray) -> np.ndarray:
    """The values on a scale from 0 for black to 255 for white."""
    black, white = black_and_white(model)
    return (values - np.float64(black)) * 255 / (white - black)


def as_pictures(model: Circuit, values: np.ndarray) -> np.ndarray:
    """uint8 images."""
    shape = model.structure.shape
    if not is_image(shape):
        raise ValueError(f"the model's rows have shape {list(shape)} and are not images; use .npy")
    pictures = to_pixels(as_shades(model, values), 256)
    return pictures[..., 0] if shape[2:] == (1,) else pictures


def as_values(model: Circuit, data: Dataset, missing: np.ndarray | None = None) -> np.ndarray:
    """The data in the model's terms, ignoring whatever is painted on the `missing` pixels."""
    values, shape = data.values, model.structure.shape
    if values.shape[1:] == shape and grey_levels(model) == data.levels == 256 and missing is None:
        return values
    if data.names is not None and is_image(shape) and values.shape[1:3] == shape[:2]:
        values = (values[..., None] if values.ndim == 3 else values).copy()
        if missing is not None:
            values[missing] = 0
        if shape[2:] == (3,):
            values = np.broadcast_to(values, (len(values), *shape))
        elif (values == values[..., :1]).all():
            values = values[..., 0].reshape(len(values), *shape)
        levels = grey_levels(model)
        black, white = black_and_white(model)
        values = from_pixels(values, levels) if levels else black + values / 255 * (white - black)
    if values.shape[1:] != shape:
        raise ValueError(
            f"the data's rows have shape {list(values.shape[1:])}, "
            f"but the model takes {list(shape)}"
            + ("; a model fitted with --patch takes pictures of any size" if data.names else "")
        )
    return values


def numbered(count: int) -> list[str]:
    return [f"{number:0{max(5, len(str(count)))}}.png" for number in range(count)]


def png_names(names: list[str]) -> list[str]:
    """Each name as a PNG's. Where a.jpg would collide with a.png, it becomes a.jpg.png."""
    paths = [Path(name) for name in names]
    stems = Counter(str(path.with_suffix("")).lower() for path in paths)

    def renamed(path: Path) -> str:
        if path.suffix.lower() == ".png":
            return str(path)
        alone = stems[str(path.with_suffix("")).lower()] == 1
        return f"{path.with_suffix('') if alone else path}.png"

    return list(map(renamed, paths))


def write_array(path: Path, values: np.ndarray) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, values)
