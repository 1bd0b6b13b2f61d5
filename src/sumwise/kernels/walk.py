"""What a back end provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from sumwise.kernels.plan import Plan
from sumwise.kernels.sinks import Sink

UNOBSERVED = -1


@dataclass(frozen=True)
class Evidence:
    """A batch, as the leaves see it.

    `codes` is int32, [views, variables, rows]: a table leaf's value, 0 for any other leaf, or
    UNOBSERVED. A second view is the first with more variables unobserved, which makes the two a
    conditional. `log_densities` maps each other family's stack to [inputs, units, rows].
    """

    codes: Tensor
    log_densities: Mapping[int, Tensor]


class Pass(ABC):
    """An upward walk that has been done, and what training needs of it."""

    log_values: Tensor  # [views, rows], in the widest float

    @abstractmethod
    def downward(self, seeds: Tensor, sinks: Mapping[int, Sink]) -> dict[int, Tensor]:
        """Differentiates `(seeds * log_values).sum()`, and returns input flows by stack.

        A stack's edge flows go to its sink, if any, and the result has [inputs, units, rows] for
        each family that is not a table, zero where unobserved.
        """


class Walk(Pass):
    """One exact upward walk, done on construction, and what can be read from it afterwards.

    With `keep=False` there is only `log_values`. A downward walk may use up what was kept.
    """

    name: str

    @abstractmethod
    def __init__(
        self, plan: Plan, stacks: Sequence[Tensor], evidence: Evidence, keep: bool
    ) -> None: ...

    @staticmethod
    @abstractmethod
    def bytes_per_row(plan: Plan, keep: bool) -> int:
        """Roughly the working memory of one view of one row."""

    @staticmethod
    def prepare() -> None:
        """Does any one-off work, such as compiling, that the first walk would do."""

    @property
    @abstractmethod
    def intact(self) -> bool:
        """Whether what was kept is still there."""

    @abstractmethod
    def downward(
        self, seeds: Tensor, sinks: Mapping[int, Sink], every_input: bool = False
    ) -> dict[int, Tensor]:
        """With `every_input` the result has every family, and covers unobserved inputs too."""

    @abstractmethod
    def region_logs(self, regions: Tensor, rows: Tensor) -> Tensor:
        """[n, most units]: the log-values at n (region, row) pairs, each up to a constant."""

    @abstractmethod
    def partition_logs(self, partitions: Tensor, units: Tensor, rows: Tensor) -> Tensor:
        """[n, m]: one unit's log-value in each of a region's m partitions, up to a constant."""
