"""Snapshots in tilegate's JSON form. Each gets every check that the result of one of our passes gets."""

from pathlib import Path

from tilegate.adapters.formats import Format
from tilegate.checks.snapshot import ModuleSnapshot
from tilegate.checks.verifier import Verifier, only_repairable
from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes
from tilegate.ir import Malformed, Module, from_json
from tilegate.passes.graph.normalize import Normalize
from tilegate.passes.graph.resolve_globals import ResolveGlobals
from tilegate.pipeline import Context
from tilegate.targets import Target


class NativeFormat(Format):
    def read(self, path: Path, target: Target) -> ModuleSnapshot:
        try:
            module = from_json(as_text(graph_bytes(path, path.name)) or "", path.parent)
        except Malformed as problem:
            raise Rejected(f"{path.name} cannot be read as a graph: {problem}.") from None
        return ModuleSnapshot(_repaired(module, Context(target)))


NATIVE = NativeFormat()


def _repaired(module: Module, context: Context) -> Module:
    """Infer types and sort ops, which a module that does not claim to be normalised may leave to us."""
    if module.has("normalized") or not only_repairable(Verifier(context).findings(module)):
        return module
    return Normalize().run(ResolveGlobals().run(module, context), context)
