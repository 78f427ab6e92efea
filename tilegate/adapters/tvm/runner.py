"""Serves a worker's requests about recorded modules, in a Python that has TVM.

A snapshot is named by its module's file, that of its host if it has only kernels, and the first snapshot's entries.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax, s_tir, tirx
from tvm_ffi.serialization import from_json_graph_str

from tilegate.adapters.recordings.journal import brief
from tilegate.adapters.recordings.wire import Listing, Packed, Unsupported
from tilegate.adapters.tvm import ports
from tilegate.adapters.tvm.flattening import flatten, pack
from tilegate.adapters.tvm.lowering import Kernel, build_kernels, external_calls, lower_relax
from tilegate.adapters.tvm.modules import functions, has_relax, names, symbol_of

Inputs = dict[str, Packed]
Named = list[tuple[str, Packed]]
Entries = Sequence[tuple[str, list[Any], str]]


def release() -> str:
    return str(tvm.__version__)


def signature(path: str) -> Any:
    entries, inputs, outputs = ports.describe(_module(path))
    return list(map(tuple, entries)), inputs, outputs


def examine(path: str, host: str | None, entries: Entries) -> dict[str, Any]:
    """Return the text of each function, what TVM's own checks have against the module, and what it has lost."""
    module = _module(path)
    wanted = _symbols(_module(host)) if host else {function for function, _, _ in entries}
    return {
        "texts": {name: _script(each, name) for name, each in functions(module, tvm.ir.BaseFunc).items()},
        "kernels": {symbol_of(each) or name: name for name, each in _kernels(module).items()},
        "complaint": _complaint(module),
        "lost": sorted(wanted - names(module) - _symbols(module)),
    }


def listing(path: str, host: str | None, entries: Entries, inputs: Inputs, known: frozenset[str]) -> Listing:
    if not has_relax(module := _module(path)):
        raise Unsupported("it calls kernels")
    return flatten(module, [ports.Entry(*each) for each in entries], inputs, known)


def run(path: str, host: str | None, entries: Entries, inputs: Inputs, inner: Sequence[str] = ()) -> Named:
    return _program(path, host).run(entries, inputs, None)


def steps(path: str, host: str | None, entries: Entries, inputs: Inputs) -> Named:
    """Return what each call of a kernel wrote."""
    written: Named = []
    _program(path, host).run(entries, inputs, written)
    return written


class _Program:
    """A snapshot that is ready to run. Its kernels are called through Python, which can then see what they write."""

    def __init__(self, path: str, host: str | None) -> None:
        module = _module(path)
        self._written: Named | None = None
        self._machine = None
        if not has_relax(module) and host is None:
            self._kernels = build_kernels(_with_symbols(module))
            return
        code, lowered = _machine_code(host or path)
        self._kernels = build_kernels(module if host else lowered)
        for name in external_calls(lowered) - self._kernels.keys():
            if tvm.get_global_func(name, allow_missing=True) is None:
                raise Unsupported(f"it calls {name}, which only the compiler's own process has")
        for name, kernel in self._kernels.items():
            tvm.register_global_func(name, partial(self._call, name, kernel), override=True)
        # A pool would hand a kernel the memory of an earlier run, with the right answer still in it.
        self._machine = relax.VirtualMachine(code, tvm.cpu(), memory_cfg="naive")

    def run(self, entries: Entries, inputs: Inputs, written: Named | None) -> Named:
        self._written = written
        outputs: list[tuple[str, Any]] = []
        for function, parameters, prefix in entries:
            arguments = _arguments(parameters, inputs)
            if self._machine is None:
                self._call(function, self._kernels.get(function) or next(iter(self._kernels.values())), *arguments)
                outputs += zip(map(ports.updated, parameters), _arrays(arguments), strict=True)
            else:
                results = _arrays(self._machine[function](*arguments))
                outputs += [(ports.output_name(prefix, k), each) for k, each in enumerate(results)]
                given = zip(_flat(parameters), _arrays(arguments), strict=True)
                outputs += [(ports.updated(name), each) for name, each in given if each.tobytes() != inputs[name].data]
        return [(name, pack(array)) for name, array in outputs]

    def _call(self, name: str, kernel: Kernel, *arguments: Any) -> Any:
        if self._written is None:
            return kernel(*arguments)
        tensors = [each for each in arguments if isinstance(each, tvm.runtime.Tensor)]
        before = [each.numpy().tobytes() for each in tensors]
        result = kernel(*arguments)
        after = [pack(each.numpy()) for each in tensors]
        changed = [new for old, new in zip(before, after, strict=True) if new.data != old]
        self._written += [(name, each) for each in changed or after[-1:]]
        return result


_program: Callable[[str, str | None], _Program] = lru_cache(4)(_Program)


@lru_cache(4)
def _module(path: str) -> Any:
    # `tvm.ir.load_json` would first rewrite the text for older formats, which takes ten times as long as reading it.
    return from_json_graph_str(Path(path).read_text())


@lru_cache(4)
def _machine_code(path: str) -> tuple[Any, Any]:
    """Return the virtual machine's code for a Relax module, without its kernels, and the lowered module."""
    lowered, builder = lower_relax(_module(path)), relax.ExecBuilder()
    relax.vm_build._vmcodegen(builder, lowered)
    return relax.vm_build._vmlink(builder, "llvm"), lowered


def _kernels(module: Any) -> dict[str, Any]:
    return functions(module, tirx.PrimFunc)


def _symbols(module: Any) -> set[str]:
    return {symbol for each in _kernels(module).values() if (symbol := symbol_of(each))}


def _with_symbols(module: Any) -> Any:
    if _symbols(module):
        return module
    return tvm.IRModule({name: each.with_attr("global_symbol", name) for name, each in _kernels(module).items()})


def _script(function: Any, name: str) -> str:
    try:
        lines = function.script(name=name).splitlines()
    except Exception as problem:  # the printer relies on what a faulty pass may have broken
        return f"# TVM cannot print {name}. {brief(problem)}\n"
    return "\n".join(line for line in lines if not line.startswith(("# from ", "# Metadata"))).strip() + "\n"


def _complaint(module: Any) -> tuple[str | None, str] | None:
    """Return the function at fault, if that is known, and the message."""
    for name, kernel in _kernels(module).items():
        try:
            s_tir.analysis.verify_well_formed(kernel)
        except Exception as problem:
            return name, brief(problem)
    try:
        relax.analysis.well_formed(module)
    except Exception as problem:
        return None, brief(problem)
    return None


def _arguments(names: Any, inputs: Inputs) -> Any:
    if isinstance(names, list):
        return [_arguments(each, inputs) for each in names]
    dtype, shape, data = inputs[names]
    return tvm.runtime.tensor(np.frombuffer(data, dtype).reshape(shape))


def _flat(names: Any) -> list[str]:
    return [name for each in names for name in _flat(each)] if isinstance(names, list) else [names]


def _arrays(result: Any) -> Iterator[Any]:
    if isinstance(result, tvm.runtime.Tensor):
        yield result.numpy()
    elif isinstance(result, tvm.runtime.ShapeTuple | int | float):
        yield np.array(result)
    elif result is not None:
        for each in result:
            yield from _arrays(each)
