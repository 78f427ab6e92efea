"""The steps that graphs grow by. Each reads one value of the graph, adds nodes, and returns its result."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from tilegate.fuzz.graphs.builder import Builder
from tilegate.fuzz.graphs.values import Value

Add = Callable[[Builder, Value], Value]

FLOATS = ("float32", "float16", "float64")
INTEGERS = ("int32", "int64", "int8", "uint8", "int16", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
ANY = (*NUMBERS, "bool")
TENSORS = (1, 2, 3, 4, 5)
MATRICES = (2, 3, 4)


@dataclass(frozen=True)
class Step:
    add: Add
    weight: float  # how often it is drawn, beside the others
    dtypes: Collection[str]  # these two describe the value that it reads
    ranks: Collection[int]
    keeps_type: bool  # and shape, so that it can stand in a branch or a loop

    def suits(self, x: Value) -> bool:
        return x.dtype in self.dtypes and x.rank in self.ranks


STEPS: dict[str, Step] = {}


def step(
    weight: float = 1, dtypes: Collection[str] = ANY, ranks: Collection[int] = (0, *TENSORS), keeps_type: bool = False
) -> Callable[[Add], Add]:
    def register(add: Add) -> Add:
        STEPS[add.__name__] = Step(add, weight, dtypes, ranks, keeps_type)
        return add

    return register
