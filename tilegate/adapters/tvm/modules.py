"""Questions about a TVM module, for the recorder and the runner alike."""

from typing import Any

from tvm import relax, tirx


def functions(module: Any, kind: type) -> dict[str, Any]:
    found = {str(name.name_hint): each for name, each in module.functions.items() if isinstance(each, kind)}
    return dict(sorted(found.items()))


def names(module: Any) -> frozenset[str]:
    return frozenset(str(name.name_hint) for name in module.get_global_vars())


def has_relax(module: Any) -> bool:
    return bool(functions(module, relax.Function))


def attribute(function: Any, name: str) -> Any:
    return function.attrs.get(name) if function.attrs is not None else None


def symbol_of(function: Any) -> str | None:
    """Return the name by which a public function is called. `MakePackedAPI` gives it a prefix, which callers omit."""
    symbol = attribute(function, "global_symbol")
    return None if symbol is None else str(symbol).removeprefix("__tvm_ffi_")


def entries(module: Any) -> dict[str, Any]:
    """Return the functions that a user calls: the public Relax ones or, if it has no Relax, the public kernels."""
    candidates = functions(module, relax.Function) or functions(module, tirx.PrimFunc)
    public = {name: each for name, each in candidates.items() if attribute(each, "global_symbol") is not None}
    return public or {name: each for name, each in candidates.items() if name == "main"} or candidates
