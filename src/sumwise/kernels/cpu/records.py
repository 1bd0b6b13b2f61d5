"""Records of numbers and raw pointers, packed in Python and read by name in kernels."""

import operator
from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Any, get_args

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    type_callable,
)
from torch import Tensor

from sumwise.kernels.cpu.simd import primitive

WORD = ir.IntType(64)

# In Python these fields hold a contiguous array or tensor, or None; in a kernel, a pointer to it.
Floats = Annotated[Any, types.CPointer(types.float32)]
Doubles = Annotated[Any, types.CPointer(types.float64)]
Integers = Annotated[Any, types.CPointer(types.int64)]
Codes = Annotated[Any, types.CPointer(types.int32)]


class RecordPointer(types.Type):
    """Points at records of a dataclass, stored one 64-bit word to a field."""

    def __init__(self, record: Any) -> None:
        self.members = {
            field.name: types.int64 if field.type is int else get_args(field.type)[1]
            for field in fields(record)
        }
        super().__init__(f"RecordPointer({record.__name__})")


@register_model(RecordPointer)
class RecordModel(models.PrimitiveModel):
    def __init__(self, manager: Any, record: RecordPointer) -> None:
        super().__init__(manager, record, WORD.as_pointer())


@infer_getattr
class RecordFields(AttributeTemplate):
    key = RecordPointer

    def generic_resolve(self, record: RecordPointer, name: str) -> Any:
        return record.members.get(name)


@lower_getattr_generic(RecordPointer)
def _read_field(context: Any, builder: Any, record: RecordPointer, value: Any, name: str) -> Any:
    word = builder.gep(value, [WORD(list(record.members).index(name))])
    layout = context.get_value_type(record.members[name])
    field = builder.load(builder.bitcast(word, layout.as_pointer()))
    field.set_metadata("invariant.load", builder.module.add_metadata([]))  # lets loops hoist it
    return field


@type_callable(operator.add)
def _type_advance(_: Any) -> Any:
    def typer(pointer: Any, count: Any) -> Any:
        points = isinstance(pointer, types.CPointer | RecordPointer)
        return pointer if points and isinstance(count, types.Integer) else None

    return typer


@lower_builtin(operator.add, types.CPointer, types.Integer)
@lower_builtin(operator.add, RecordPointer, types.Integer)
def _advance(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, count_type = signature.args
    count = context.cast(builder, values[1], count_type, types.int64)
    words = len(pointer.members) if isinstance(pointer, RecordPointer) else 1
    return builder.gep(values[0], [builder.mul(count, WORD(words))])


@primitive(types.CPointer(types.float64), None)
def as_doubles(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.DoubleType().as_pointer())


@primitive(types.CPointer(types.int32), None)
def as_codes(builder: Any, pointer: Any) -> Any:
    return builder.bitcast(pointer, ir.IntType(32).as_pointer())


def pack(records: Sequence[Any]) -> np.ndarray:
    """The records as words. They must outlive the result, which only holds addresses."""
    return np.array([_word(value) for record in records for value in vars(record).values()], "i8")


def _word(value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, Tensor):
        assert value.is_contiguous()
        return value.data_ptr()
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.ctypes.data
    return value or 0
