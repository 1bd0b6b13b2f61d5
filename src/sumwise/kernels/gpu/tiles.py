"""Where things lie, and the pieces that the kernels share.

`values` and `flows` are [slots, rows, stride]. A value is a probability times 2 ** -scale, and
`scales`, [slots, rows], holds whole numbers as float64. A sum's `flows` are its slopes: the
derivatives by its values.

A node's *state* says what a conditional's second view makes of it: 1 if it hides some of the
node's variables, plus 2 if it sees some. Only a node in state 3 has a second slot. In state 1 it
reads a slot of ones, and otherwise the first view's.
"""

import triton
import triton.language as tl

HIDDEN = tl.constexpr(1)
STRADDLES = tl.constexpr(3)

TABLE, CP, TUCKER = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@triton.jit
def slot_of(states, node, view, nodes, VIEWS: tl.constexpr):
    slot = node
    if VIEWS == 2:
        state = tl.load(states + node)
        second = tl.where(state == STRADDLES, node + nodes, node)
        slot = tl.where(view == 0, node, tl.where(state == HIDDEN, 2 * nodes, second))
    return slot


@triton.jit
def sum_entry(table, number):
    entry = table + number.to(tl.int64) * 5
    left, right = tl.load(entry + 1), tl.load(entry + 2)
    return tl.load(entry), left, right, tl.load(entry + 3), tl.load(entry + 4)


@triton.jit
def join_entry(table, number):
    entry = table + number.to(tl.int64) * 4
    return tl.load(entry), tl.load(entry + 1), tl.load(entry + 2), tl.load(entry + 3)


@triton.jit
def tile_at(slot, row, unit, rows, width, stride, R: tl.constexpr, K: tl.constexpr):
    """A 64-bit start, [R, K] offsets from it, and which of them are there."""
    r, k = tl.arange(0, R), tl.arange(0, K)
    live = (row + r < rows)[:, None] & (unit + k < width)[None, :]
    return (slot * rows + row) * stride + unit, r[:, None] * stride + k[None, :], live


@triton.jit
def load_tile(buffer, slot, row, unit, rows, width, stride, R: tl.constexpr, K: tl.constexpr):
    start, offsets, live = tile_at(slot, row, unit, rows, width, stride, R, K)
    return tl.load(buffer + start + offsets, mask=live, other=0.0)


@triton.jit
def load_unit(values, slot, row, unit, rows, stride, R: tl.constexpr):
    r = tl.arange(0, R)
    return tl.load(values + (slot * rows + row) * stride + unit + r * stride, row + r < rows, 0.0)


@triton.jit
def load_codes(codes, part, view, row, rows, nodes, variables, R: tl.constexpr):
    r = row + tl.arange(0, R)
    return tl.load(codes + (view * variables + part - nodes) * rows + r, r < rows, -1)


@triton.jit
def load_inputs(
    values, codes, states, part, view, row, j, rows, width, stride, nodes, variables,
    KIND: tl.constexpr, VIEWS: tl.constexpr, R: tl.constexpr, J: tl.constexpr,
):  # fmt: skip
    """[R, J]: a part's values, or a table's indicators."""
    if KIND == TABLE:
        code = load_codes(codes, part, view, row, rows, nodes, variables, R)
        inputs = (code[:, None] == j + tl.arange(0, J)[None, :]).to(tl.float32)
    else:
        slot = slot_of(states, part, view, nodes, VIEWS)
        inputs = load_tile(values, slot, row, j, rows, width, stride, R, J)
    return inputs


@triton.jit
def weights_at(matrix, unit, i, j, units, left_width, width, U: tl.constexpr, J: tl.constexpr):
    """Like `tile_at`, for [U, J] weights of the left part's unit i."""
    u, k, inputs = tl.arange(0, U), tl.arange(0, J), left_width * width
    live = (unit + u < units)[:, None] & (j + k < width)[None, :]
    return (matrix * units + unit) * inputs + i * width + j, u[:, None] * inputs + k[None, :], live


@triton.jit
def load_logits(
    logits, offsets, matrix, line, unit, i, j, units, left_width, width,
    REWEIGHTED: tl.constexpr, U: tl.constexpr, J: tl.constexpr,
):  # fmt: skip
    start, places, live = weights_at(matrix, unit, i, j, units, left_width, width, U, J)
    tile = tl.load(logits + start + places, mask=live, other=float("-inf"))
    if REWEIGHTED:
        k = j + tl.arange(0, J)
        tile += tl.load(offsets + (line * left_width + i) * width + k, k < width, 0.0)[None, :]
    return tile


@triton.jit
def load_by_unit(buffer, node, unit, units, stride, U: tl.constexpr):
    """[U, 1], from a buffer that is [nodes, stride]."""
    u = unit + tl.arange(0, U)
    return tl.load(buffer + node * stride + u, u < units, 0.0)[:, None]


@triton.jit
def product(a, b, total, COARSE: tl.constexpr):
    """total + a @ b. Plain TF32 would truncate, and so bias a likelihood; both of these do not."""
    if COARSE:
        total = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), total)
    else:
        total = tl.dot(a, b, total, input_precision="tf32x3")
    return total


@triton.jit
def two_to(exponent):
    """Exact for whole numbers up to 127, and zero from -127 down."""
    biased = tl.maximum(exponent, -127).to(tl.int32) + 127
    return (biased << 23).to(tl.float32, bitcast=True)
