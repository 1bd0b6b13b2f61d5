"""A table model, to one file and back."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sumwise.circuit.model import rebuilt
from sumwise.leaves import Categorical
from sumwise.storage import tensors
from sumwise.tables.axes import Axis
from sumwise.tables.columns import KINDS, Column
from sumwise.tables.folds import FOLDS
from sumwise.tables.forecaster import Forecaster
from sumwise.tables.forecasts import Blend
from sumwise.tables.histogram import Histogram
from sumwise.tables.linear import COMPONENTS, Linear, Mixtures
from sumwise.tables.schema import Schema

KIND, FORMAT_VERSION = "table model", 1


def write(path: str | Path, schema: Schema, forecaster: Forecaster, rows: int) -> None:
    parts: dict[str, list[dict[str, Any]]] = {
        "member": [member.state_dict() for member in forecaster.members],
        "histogram": [asdict(histogram) for histogram in forecaster.histograms],
        "linear": [asdict(linear.mixtures) for linear in forecaster.linears],
    }
    state = {
        f"{part}.{number}.{name}": torch.as_tensor(array)
        for part, each in parts.items()
        for number, arrays in enumerate(each)
        for name, array in arrays.items()
    }
    description = {
        "schema": asdict(schema),
        "rows": rows,
        "members": [member.describe() for member in forecaster.members],
        "linears": [
            {"axes": list(map(asdict, linear.axes)), "targets": linear.targets}
            for linear in forecaster.linears
        ],
        "blends": [blend._asdict() for blend in forecaster.blends],
    }
    tensors.write(path, KIND, FORMAT_VERSION, state, description)


def read(path: str | Path) -> tuple[Schema, Forecaster, int]:
    state, saved = tensors.read(path, KIND, FORMAT_VERSION)
    with tensors.opening(path, state):
        parts: dict[tuple[str, int], dict[str, torch.Tensor]] = {}
        for key, tensor in state.items():
            part, number, name = key.split(".", 2)
            parts.setdefault((part, int(number)), {})[name] = tensor

        def arrays(part: str, number: int) -> dict[str, np.ndarray]:
            return {name: tensor.numpy().copy() for name, tensor in parts[part, number].items()}

        columns = tuple(Column(**_frozen(fields)) for fields in saved["schema"]["columns"])
        schema = Schema(columns, saved["schema"]["has_header"])
        forecaster = Forecaster(
            schema.modelled,
            tuple(Histogram(**arrays("histogram", n)) for n in range(len(schema.modelled))),
            [rebuilt(own, parts["member", n]) for n, own in enumerate(saved["members"])],
            [
                Linear(
                    tuple(Axis(**_frozen(axis)) for axis in own["axes"]),
                    int(own["targets"]),
                    Mixtures(**arrays("linear", n)),
                )
                for n, own in enumerate(saved["linears"])
            ],
            [Blend(**blend) for blend in saved["blends"]],
        )
        if not _is_consistent(forecaster):
            raise LookupError
        return schema, forecaster, int(saved["rows"])


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()
    }


def _is_consistent(forecaster: Forecaster) -> bool:
    """The kernels check no bounds."""
    columns, count = forecaster.columns, FOLDS * COMPONENTS
    for column, own in zip(columns, forecaster.histograms, strict=True):
        pieces = len(own.masses) if column.is_measured else len(column.levels)
        shapes = [array.shape for array in (own.edges, own.masses, own.bins, own.bulk, own.limits)]
        if shapes != [(pieces + 1,), (pieces,), (pieces,), (2,), (2,)] or own.bins.max() >= pieces:
            return False
        if column.kind not in KINDS or not column.step > 0:
            return False
    for linear in forecaster.linears:
        d, shapes = linear.spans[-1].stop, [a.shape for a in vars(linear.mixtures).values()]
        if shapes != [(d, count), (d, d, count), (count,)]:
            return False
        if not all(
            0 <= axis.place < len(columns) and len(axis.centre) == max(len(axis.bins), 1)
            for axis in linear.axes
        ):
            return False
    leaves = (Categorical(max(own.size for own in forecaster.histograms)),) * len(columns)
    is_whole = bool(forecaster.members) and len(forecaster.blends) == len(columns)
    return is_whole and all(member.leaves == leaves for member in forecaster.members)
