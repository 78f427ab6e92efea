"""Well-formedness of names: every value and size is defined once, before its uses, and where they can see it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from tilegate.checks.registry import STRUCTURE, Subject, Violation, rule
from tilegate.ir import Function, Module, Op, Region, Type
from tilegate.ir.reading import MISSING
from tilegate.ir.sizes import names_in
from tilegate.ops import Trait, has
from tilegate.pipeline import analysis

Problem = Literal["undefined", "early", "out of scope"]


@analysis("scopes")
def bad_uses(function: Function) -> list[tuple[Problem, Op | None, str]]:
    """Find each use that cannot see a definition: why, by which op (None for a return), and of what."""
    found: list[tuple[Problem, Op | None, str]] = []
    visible: set[str] = set()
    outputs: set[str] = set()  # a kernel's stores define these for the whole function

    def use(names: Iterable[str], op: Op | None, around: list[set[str]]) -> None:
        for name in names:
            if name not in visible and name != MISSING and not (op is None and name in outputs):
                if any(name in defined for defined in around):
                    found.append(("early", op, name))
                else:
                    found.append(("out of scope" if name in function.types else "undefined", op, name))

    def visit(region: Region, owner: Op | None, around: list[set[str]]) -> None:
        here = {value.name for op in region.ops if not has(op, Trait.STORES) for value in op.results}
        own = (here | {param.name for param in region.params}) - visible
        visible.update(param.name for param in region.params)
        for op in region.ops:
            use(op.operands, op, [*around, here])
            for inner in op.regions:
                visit(inner, op, [*around, here])
            defined = outputs if has(op, Trait.STORES) else visible
            defined.update(value.name for value in op.results)
        use(region.yields, owner, around)
        visible.difference_update(own)

    visit(function.body, None, [])
    return found


def _uses(subject: Subject, problem: Problem) -> Iterator[tuple[Op | None, str]]:
    return ((op, name) for kind, op, name in subject.context.analyse(bad_uses, subject.function) if kind == problem)


def find_cycle(edges: Mapping[str, Iterable[str]]) -> list[str]:
    """Find the nodes of one cycle, or none if the graph has no cycle."""
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


@rule("value-defined", "VALUE_UNDEFINED", STRUCTURE)
def value_defined(subject: Subject) -> Iterator[Violation]:
    """Something defines each value that is used.

    A pass that removes an op must first redirect all its uses, those in nested regions and results too.
    """
    for op, name in _uses(subject, "undefined"):
        if name not in subject.module.functions:
            yield Violation(op, f"uses %{name}, which nothing defines")


@rule("global-resolved", "VALUE_UNRESOLVED_GLOBAL", STRUCTURE, repairable=True)
def global_resolved(subject: Subject) -> Iterator[Violation]:
    """An operand names a value, never a function directly.

    Bind the function with a `let`. In a graph that is not yet normalized, `resolve-globals` does it for you.
    """
    for op, name in _uses(subject, "undefined"):
        if name in subject.module.functions:
            yield Violation(op, f"uses the function @{name} as a value")


@rule("no-cycle", "GRAPH_CYCLE", STRUCTURE)
def no_cycle(subject: Subject) -> Iterator[Violation]:
    """No value depends on itself.

    Carry the value through a loop instead.
    """
    if any(_uses(subject, "early")):
        ops = subject.function.ops
        if cycle := find_cycle({value.name: op.reads for op in ops for value in op.results}):
            yield Violation(subject.uses.definitions[cycle[0]], f"is part of a cycle: {' → '.join(cycle[:8])}")


@rule("defined-before-use", "VALUE_USED_BEFORE_DEFINITION", STRUCTURE, repairable=True)
def defined_before_use(subject: Subject) -> Iterator[Violation]:
    """Each definition comes before its uses.

    Insert a new op ahead of its first reader. In a graph that is not yet normalized, `normalize` sorts the ops.
    """
    for op, name in _uses(subject, "early"):
        yield Violation(op, f"uses %{name} before it is defined")


@rule("used-in-scope", "VALUE_OUT_OF_SCOPE", STRUCTURE)
def used_in_scope(subject: Subject) -> Iterator[Violation]:
    """A value defined in a region is used only there, and a kernel does not read the outputs that it stores.

    Yield the value from its region, and use the op's result.
    """
    for op, name in _uses(subject, "out of scope"):
        yield Violation(op, f"uses %{name} outside the region that defines it")


@rule("single-assignment", "VALUE_REDEFINED", STRUCTURE)
def single_assignment(subject: Subject) -> Iterator[Violation]:
    """Each name is defined once in its function. The one exception is an output, which several stores may name.

    Give each new value a fresh name.
    """
    params = Counter(param.name for param in subject.function.body.params)
    yield from (Violation(None, f"has {count} parameters named %{name}") for name, count in params.items() if count > 1)
    stored: dict[str, Type | None] = dict.fromkeys(params)
    for op in subject.function.ops:
        for value in (*op.results, *(param for region in op.regions for param in region.params)):
            output = value.type if has(op, Trait.STORES) else None
            if value.name in stored and value.name != MISSING and (output is None or stored[value.name] != output):
                yield Violation(op, f"defines %{value.name} again")
            stored[value.name] = output


def global_sizes(module: Module) -> frozenset[str]:
    """List the sizes that any function may use. A kernel also sees the trips of the loops that call it."""
    graphs = (function for function in module.functions.values() if not function.primitive)
    trips = (str(op.attrs.get("var")) for function in graphs for op in function.ops if op.kind == "loop")
    return frozenset([*(dim.name for dim in module.dims), *(name for name, _ in module.derived), *trips])


@rule("size-defined", "SIZE_UNDEFINED", STRUCTURE)
def size_defined(subject: Subject) -> Iterator[Violation]:
    """Each name in a size is one of the module's dimensions, or a variable of a loop around it.

    List the dimension in the module's `dims`, or keep the op inside the loop whose variable it uses.
    """

    def visit(region: Region, owner: Op | None, known: frozenset[str]) -> Iterator[Violation]:
        if unknown := names_in(tuple(_sizes(param.type) for param in region.params)) - known:
            yield Violation(owner, f"has a parameter sized by `{min(unknown)}`, which nothing defines")
        for op in region.ops:
            if unknown := names_in((*op.attrs.values(), *(_sizes(value.type) for value in op.results))) - known:
                yield Violation(op, f"uses the size `{min(unknown)}`, which nothing defines here")
            for inner in op.regions:
                variables = op.attrs.get("vars")
                bound = (*(variables if isinstance(variables, tuple) else ()), op.attrs.get("counter"))
                yield from visit(inner, op, known | set(map(str, bound)))

    return visit(subject.function.body, None, global_sizes(subject.module))


@rule("module-sizes-defined", "SIZE_UNDEFINED", STRUCTURE, on="module")
def module_sizes_defined(subject: Subject) -> Iterator[Violation]:
    """Guards speak only of dimensions, and a derived size only of those and of earlier derived sizes.

    List the dimension in the module's `dims`.
    """
    known = {dim.name for dim in subject.module.dims}
    for guard in subject.module.guards:
        if unknown := names_in((guard.left, guard.right)) - known:
            yield Violation(None, f"has a guard on `{min(unknown)}`, which is no dimension")
    for name, size in subject.module.derived:
        if unknown := names_in(size) - known:
            yield Violation(None, f"has the size `{name}` in terms of `{min(unknown)}`, which nothing defines")
        known.add(name)


def _sizes(type_: Type) -> tuple[object, ...]:
    return type_.shape, type_.valid, type_.address
