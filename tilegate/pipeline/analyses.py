"""Facts about one function. `Context.analyse` computes each once, and again only for a function that changed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tilegate.ir import Function, Op

T = TypeVar("T")


@dataclass(frozen=True)
class Analysis(Generic[T]):
    name: str
    compute: Callable[..., T]  # (function, *hashable arguments)


def analysis(name: str) -> Callable[[Callable[..., T]], Analysis[T]]:
    return lambda compute: Analysis(name, compute)


@dataclass(frozen=True)
class UseDef:
    definitions: dict[str, Op]  # parameters have none
    users: defaultdict[str, list[Op]]  # once for each operand that names the value
    yielded: set[str]

    def is_read(self, name: str) -> bool:
        return bool(self.users[name]) or name in self.yielded


@analysis("use-def")
def use_def(function: Function) -> UseDef:
    found = UseDef({}, defaultdict(list), set(function.body.yields))
    for op in function.ops:
        for value in op.results:
            found.definitions[value.name] = op
        for name in op.operands:
            found.users[name].append(op)
        for region in op.regions:
            found.yielded.update(region.yields)
    return found
