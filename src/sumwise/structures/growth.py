"""Grows a region graph from a rule that says how to split a region."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from sumwise.structures.graph import MAX_PARTITIONS, RegionGraph

Key = TypeVar("Key", bound=Hashable)


def grow(
    shape: tuple[int, ...],
    root: Key,
    split: Callable[[Key], Sequence[tuple[Key, Key]]],
    variables: Callable[[Key], Iterable[int]],
) -> RegionGraph:
    """Equal keys are one region. A key that `split` leaves whole is a leaf over its `variables`."""
    partitions: dict[Key, Sequence[tuple[Key, Key]]] = {}
    finished: dict[Key, None] = {}  # parts before wholes
    pending, count = [root], 0
    while pending:
        key = pending[-1]
        if key in partitions:
            finished[pending.pop()] = None
            continue
        partitions[key] = split(key)
        count += len(partitions[key])
        if count > MAX_PARTITIONS:
            raise ValueError(
                f"this structure over shape {shape} has more than {MAX_PARTITIONS:,} partitions; "
                "choose coarser cuts or a tree"
            )
        pending += reversed([part for pair in partitions[key] for part in pair])
    leaves = [key for key in finished if not partitions[key]]
    inner = [key for key in finished if partitions[key]]
    number = {key: place for place, key in enumerate(leaves + inner)}
    return RegionGraph(
        shape,
        map(variables, leaves),
        ([(number[left], number[right]) for left, right in partitions[key]] for key in inner),
    )
