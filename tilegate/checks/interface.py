"""What a graph's callers rely on, which no pass may change."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tilegate.checks.registry import reported
from tilegate.frontends.inputs import Port, Signature
from tilegate.ir import UNTYPED, Module, Shape
from tilegate.report import Finding

INTERFACE_KEPT = reported(
    "interface-kept",
    "INTERFACE_CHANGED",
    """A pass renamed, removed, added or retyped an input or an output, reordered the outputs, or fixed a dynamic size.

    Programs that call the graph would break. An input that has a default value may come and go, and the
    declared type of an output may be filled in or mended.""",
)


class End(NamedTuple):
    dtype: str
    shape: Shape | None  # None if even the rank is open

    def __str__(self) -> str:
        return self.dtype if self.shape is None else f"{self.dtype}{list(self.shape)}"


class Interface(NamedTuple):
    inputs: Mapping[str, End]
    outputs: Mapping[str, End]


def interface_of(signature: Signature) -> Interface:
    def ends(ports: Sequence[Port]) -> dict[str, End]:
        return {port.name: End(f"{port.container} {port.dtype}".strip(), port.shape) for port in ports}

    return Interface(ends(signature.required), ends(signature.outputs))


def interface_of_module(module: Module) -> Interface:
    main = module.main
    inputs = {param.name: End(param.type.dtype, param.type.shape) for param in main.body.params}
    results = (main.types[name] for name in main.body.yields)
    outputs = {name: End(type_.dtype, type_.shape) for name, type_ in zip(module.output_names, results, strict=True)}
    return Interface(inputs, outputs)


def changes_of_interface(before: Interface, after: Interface) -> list[Finding]:
    changes = [*_changes("input", before.inputs, after.inputs), *_changes("output", before.outputs, after.outputs)]
    if before.outputs.keys() == after.outputs.keys() and list(before.outputs) != list(after.outputs):
        changes.append(f"The outputs were in the order {list(before.outputs)}, and now {list(after.outputs)}")
    return [INTERFACE_KEPT.finding(f"{change}.") for change in changes]


def _changes(role: str, before: Mapping[str, End], after: Mapping[str, End]) -> Iterator[str]:
    gone, new = [name for name in before if name not in after], [name for name in after if name not in before]
    if len(gone) == len(new) == 1:
        yield f"The {role} {gone[0]!r} is now named {new[0]!r}"
    else:
        yield from (f"The {role} {name!r} is gone" for name in gone)
        yield from (f"There is a new {role} {name!r}" for name in new)
    for name in (name for name in before if name in after):
        if not _serves(after[name], before[name], role == "input"):
            yield f"The {role} {name!r} was {before[name]}, and is now {after[name]}"


def _serves(new: End, old: End, is_input: bool) -> bool:
    """Shape inference may learn more of an output, but an input must go on taking all that it took."""
    if not is_input and (old.dtype.endswith(UNTYPED.dtype) or new.dtype.endswith(UNTYPED.dtype)):
        return True
    if new.shape is None or old.shape is None:
        return new.dtype == old.dtype and not (is_input and new.shape is not None)
    pairs = zip(new.shape, old.shape, strict=False)
    conflicts = (a != b and isinstance(a, int) and (is_input or isinstance(b, int)) for a, b in pairs)
    return new.dtype == old.dtype and len(new.shape) == len(old.shape) and not any(conflicts)
