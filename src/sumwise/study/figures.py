"""The report's pictures, as data URLs."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from sumwise.data import to_pixels
from sumwise.plots import contact_sheet, tinted
from sumwise.study.measures import SHOWN
from sumwise.study.runs import Arm
from sumwise.study.statistics import Figures

MARKERS = "osD^v"


def strip(images: np.ndarray | list, levels: int, holes: np.ndarray | None = None) -> str:
    """A row of images, with any holes tinted."""
    pixels = to_pixels(images, levels)
    pixels = pixels[..., 0] if pixels.shape[3:] == (1,) else pixels
    if holes is not None:
        pixels = tinted(pixels, holes[..., 0] if holes.ndim == 4 else holes)
    buffer = io.BytesIO()
    Image.fromarray(contact_sheet(pixels, len(pixels))).save(buffer, "png")
    return _url(buffer)


def patches_strip(arm: Arm) -> str:
    """What consecutive steps predict."""
    generator, shape = torch.Generator().manual_seed(0), arm.splits.shape
    images = arm.splits.train[:SHOWN]
    terms = (arm.objective.at(step).draw(shape, 1, generator) for step in range(len(images)))
    return strip(images, arm.splits.levels, np.stack([term.target.view(shape) for term in terms]))


def learning_curves(curves: Mapping[str, Sequence[Sequence[float]]]) -> str:
    """The mean over seeds, for as many epochs as all of them ran."""
    axes = _axes("epoch", "validation bits per dimension")
    for number, (name, seeds) in enumerate(curves.items()):
        mean = np.mean([curve[: min(map(len, seeds))] for curve in seeds], axis=0)
        axes.plot(np.arange(len(mean)) + 1, mean, markersize=4, label=name, **_style(number))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _drawn(axes)


def overfitting_against_likelihood(figures: Figures) -> str:
    axes = _axes("test bits per dimension", "degree of overfitting, %")
    for number, (name, own) in enumerate(figures.items()):
        percent = 100 * np.array(own["overfitting"])
        axes.plot(own["test_bpd"], percent, linestyle="", label=name, **_style(number))
    return _drawn(axes)


def _style(number: int) -> dict:
    return {"color": colormaps["tab10"](number % 10), "marker": MARKERS[number // 10 % 5]}


def _axes(xlabel: str, ylabel: str) -> Axes:
    axes = Figure(figsize=(8.5, 4.4), layout="constrained").subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return axes


def _drawn(axes: Axes) -> str:
    figure, buffer = axes.figure, io.BytesIO()
    assert isinstance(figure, Figure)
    for label in figure.legend(loc="outside right upper", frameon=False).get_texts():
        label.set_parse_math(False)
    figure.savefig(buffer, format="png", dpi=130)
    return _url(buffer)


def _url(png: io.BytesIO) -> str:
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
