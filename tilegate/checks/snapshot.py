"""What a pass leaves, in any compiler's form. This is all that the engine knows of a format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from tilegate import ir
from tilegate.cache import NoDigest
from tilegate.checks.interface import Interface, interface_of, interface_of_module
from tilegate.checks.registry import Place, Rule, reported
from tilegate.frontends.inputs import Signature
from tilegate.frontends.native import signature_of
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir import Function, Module, Op, Region
from tilegate.ir.dtypes import Array
from tilegate.report import Finding
from tilegate.runtimes import Runtime
from tilegate.simulator import bind

SNAPSHOT_VALID = reported(
    "snapshot-is-valid",
    "SNAPSHOT_INVALID",
    """A pass left a snapshot that its own format does not allow, or that its runtime no longer runs.

    The message is that of the format's own check, or of the runtime.""",
)


class Snapshot(ABC):
    """A format gives the three abstract members, and as many of the others as it can."""

    module: Module | None = None  # if the snapshot is our IR itself, and so meets our rules
    validity: Rule = SNAPSHOT_VALID  # what is broken when its runtime refuses it
    has_loops: bool = False  # of a kind that its runtimes may never finish
    shows_steps: bool = False  # its one runtime has `steps`, by which it is judged where it has no form in our IR

    @property
    @abstractmethod
    def digest(self) -> Hashable:
        """Equal for two snapshots only if a pass between them changed nothing."""

    @property
    @abstractmethod
    def signature(self) -> Signature:
        """What it takes and gives. It is asked for only once `verify` has found no error."""

    @abstractmethod
    def text(self, functions: Iterable[str] | None = None) -> str:
        """Write it for people, in the manner of the IR's text form. If `functions` are named, they are enough."""

    @property
    def submitted_signature(self) -> Signature:
        """That of the graph which it stands for. An import leaves out an input whose default it has taken."""
        return self.signature

    @property
    def op_count(self) -> int | None:
        return None

    @property
    def interface(self) -> Interface | None:
        """What no pass may change. None if the format has no fixed inputs, so each pass is given its own."""
        return interface_of(self.signature)

    def predecessor(self, latest: Snapshot | None) -> Snapshot | None:
        """Return what the pass was given. In most formats that is the latest snapshot before this one."""
        return latest

    def verify(self, earlier: Snapshot | None) -> list[Finding]:
        """Apply the format's own check of well-formedness."""
        return []

    def runtimes(self) -> Sequence[Runtime]:
        """List the implementations, other than ours, that may be able to run it. The most trusted comes first."""
        return []

    def content_digest(self) -> object:
        """Give digests of all that its runtimes read, so that their answers can be cached. Raises `NoDigest`."""
        raise NoDigest

    def imported(self, inputs: Arrays) -> Imported | None:
        """Return it in our IR, fit for these inputs, or None if it has no such form. Raises `Rejected`.

        With that form, values are matched inside the graph and held to their noise. Without it, only outputs are.
        """
        return None

    def defaults(self) -> Mapping[str, Array]:
        """Return the default of each input that has one."""
        return {}

    def inner_values(self) -> Mapping[str, Place]:
        """Return the inner values that its runtimes can show, in order, each with the op that makes it."""
        return {}

    def locate(self, function: Function, op: Op | None, origin: Sequence[str]) -> Place:
        """Turn a place in the imported module into one in this snapshot's text."""
        return Place(origin=origin)

    def notes(self) -> Sequence[str]:
        """Say what had to be trusted, or left out, in checking it. Asked for once the checks are over."""
        return []

    def save(self, folder: Path, stem: str) -> Path | None:
        """Write it so that a trace can read it, and return the file. None if only a trace could have brought it."""
        return None

    def release(self) -> None:  # noqa: B027  (most hold nothing large)
        """Free whatever can be read again. Called once later snapshots have taken this one's place."""

    def module_for(self, inputs: Arrays) -> Module:
        """Return a module from which to learn what values each input can take. Raises `Rejected`."""
        if (imported := self.imported(inputs)) is not None:
            return imported.module
        params, dims = self.signature.entry(inputs)
        return Module({"main": Function("main", Region(params))}, dims=dims)


class ModuleSnapshot(Snapshot):
    """Our own IR."""

    module: Module

    def __init__(self, module: Module) -> None:
        self.module = module

    @property
    def digest(self) -> str:
        return self.module.digest

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self.module)

    @property
    def op_count(self) -> int:
        return sum(len(function.ops) for function in self.module.functions.values())

    @property
    def interface(self) -> Interface:
        return interface_of_module(self.module)

    def text(self, functions: Iterable[str] | None = None) -> str:
        named = None if functions is None else list(functions)
        return ir.to_text(self.module, named if named and self.module.functions.keys() >= set(named) else None)

    def imported(self, inputs: Arrays) -> Imported:
        bind(self.module, inputs)
        return Imported(self.module)

    def locate(self, function: Function, op: Op | None, origin: Sequence[str]) -> Place:
        return Place(function.name, None if op is None else function.label(op), origin)

    def save(self, folder: Path, stem: str) -> Path:
        ir.save(self.module, path := folder / f"{stem}.json")
        return path


class ImportedSnapshot(ModuleSnapshot):
    """What `import` made of a graph in another form, whose runtimes are its witnesses."""

    def __init__(
        self,
        imported: Imported,
        witnesses: Sequence[Runtime],
        submitted: Signature | None = None,
        content: Callable[[], object] | None = None,
    ) -> None:
        super().__init__(imported.module)
        self._content = content
        self._imported, self._witnesses, self._submitted = imported, witnesses, submitted
        self.nodes, self.has_loops = imported.nodes, imported.has_loops

    @property
    def submitted_signature(self) -> Signature:
        return self._submitted or self.signature

    def runtimes(self) -> Sequence[Runtime]:
        return self._witnesses

    def content_digest(self) -> object:
        return self._content() if self._content else super().content_digest()

    def imported(self, inputs: Arrays) -> Imported:
        bind(self.module, inputs)
        return self._imported
