"""Records a module after each of TVM's passes. This runs beside the compiler, and needs only TVM."""

import os
import sys
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import tvm
import tvm_ffi

from tilegate.adapters.recordings.journal import Journal
from tilegate.adapters.tvm.modules import entries, has_relax, names

_NORMALISERS = ("Normalize", "NormalizeGlobalVar", "ResolveGlobals")  # they may be given an ill-formed module
_SELECTORS = ("tirx.Filter",)  # they deal a module's functions out to its targets, and change none


@dataclass(frozen=True)
class _Frame:
    """A pass that is running. `entries` is None unless it works on the program, and so is recorded."""

    info: Any
    entries: frozenset[str] | None


@dataclass(frozen=True)
class _Context:
    """A `PassContext` that has this instrument. A pass may enter one too."""

    depth: int  # of the passes that were running as it was entered
    handled: BaseException | None  # if it was entered in an `except` block
    exits: ExitStack


@tvm.ir.instrument.pass_instrument
class Recorder:
    """A pass instrument that writes the module before and after each pass into a folder, for `tilegate.trace`."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._journal = Journal(folder, "tvm", tvm.__version__)
        self._stack: list[_Frame] = []
        self._contexts: list[_Context] = []
        self._files: dict[int, str] = {}  # by structural hash
        self._latest: str | None = None  # the snapshot that the last outermost pass left
        self._program: object = None
        self._host: tuple[str, frozenset[str]] | None = None  # the last Relax module, and the names of its functions
        self._is_in_relax = False

    def run_before_pass(self, module: Any, info: Any) -> None:
        if not self._is_on_the_program(module, info):
            self._stack.append(_Frame(info, None))
            return
        if self._stack:
            self._journal.enter(str(info.name), self._snapshot(module))
        else:
            self._enter_outermost(module, str(info.name))
        self._stack.append(_Frame(info, frozenset(entries(module))))

    def run_after_pass(self, module: Any, info: Any) -> None:
        while not self._stack[-1].info.same_as(info):  # this pass has caught an exception from one that it ran
            self._abandon(None)
        if self._stack.pop().entries is None:
            return
        self._journal.leave(snapshot := self._snapshot(module))
        if not self._stack:
            self._latest, self._program, self._is_in_relax = snapshot, _ports(module), has_relax(module)

    def enter_pass_ctx(self) -> None:
        context = _Context(len(self._stack), sys.exc_info()[1], ExitStack())
        context.exits.enter_context(self._journal.compiling())
        self._contexts.append(context)

    def exit_pass_ctx(self) -> None:
        context, error = self._contexts.pop(), sys.exc_info()[1]
        with context.exits:
            error = None if error is context.handled else error
            if not self._stack and error is not None and _is_from_a_build(error):
                self._journal.raised(error)
            while len(self._stack) > context.depth:
                self._abandon(error)

    def _abandon(self, error: BaseException | None) -> None:
        if self._stack.pop().entries is not None:
            self._journal.raised(error)

    def _is_on_the_program(self, module: Any, info: Any) -> bool:
        """Tell the program from what passes compile on the side, as `FoldConstant` does each kernel that it runs."""
        if info.name in _SELECTORS or not entries(module):
            return False
        if not self._stack:
            return self._latest is not None or info.name not in _NORMALISERS
        outer = self._stack[-1].entries
        return outer is not None and not outer.isdisjoint(names(module)) and not self._is_a_lone_kernel(module)

    def _is_a_lone_kernel(self, module: Any) -> bool:
        return self._is_in_relax and not has_relax(module)

    def _enter_outermost(self, module: Any, name: str) -> None:
        is_of_the_host = self._host is not None and not has_relax(module) and names(module) <= self._host[1]
        if self._is_in_relax and is_of_the_host and self._latest is not None:
            self._journal.enter(name, self._latest)  # code generation has only taken the kernels out
        else:
            self._host = self._host if is_of_the_host else None
            is_another = self._latest is not None and not is_of_the_host and _ports(module) != self._program
            self._journal.enter(name, self._snapshot(module), is_another)
        self._is_in_relax = has_relax(module)

    def _snapshot(self, module: Any) -> str:
        """Store a module. One that has only kernels goes with the Relax module that calls them."""
        if (key := tvm_ffi.structural_hash(module)) not in self._files:
            self._files[key] = self._journal.store(tvm.ir.save_json(module).encode(), "json")
        file = self._files[key]
        if has_relax(module):
            self._host = file, names(module)
            return self._journal.store_json({"module": file, "host": None})
        return self._journal.store_json({"module": file, "host": self._host[0] if self._host else None})


def _is_from_a_build(error: BaseException) -> bool:
    """Tell the compiler's exception from one of the user's own code, in the same `with` block."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    builds = (frame for frame in frames if frame.f_code.co_name in ("compile", "build"))
    return any(frame.f_globals.get("__name__", "").startswith("tvm.") for frame in builds)


def _ports(module: Any) -> object:
    """Describe a program by the types that its entry functions take."""
    return {name: [str(each.ty) for each in function.params] for name, function in entries(module).items()}
