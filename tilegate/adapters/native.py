"""Snapshots in tilegate's JSON form. Each becomes a pass that only loads its file, and gets every check of one."""

from dataclasses import dataclass
from pathlib import Path

from tilegate.checks.checkers import only_repairable
from tilegate.checks.recorder import PASS_GARBAGE, PassFault
from tilegate.checks.rules import Judge
from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes
from tilegate.ir import Malformed, Module, from_json
from tilegate.passes.graph.normalize import Normalize
from tilegate.passes.graph.resolve_globals import ResolveGlobals
from tilegate.pipeline import Context, Pass


@dataclass
class Recorded(Pass):
    name: str
    path: Path
    exact: bool = False
    replaces: str | None = None
    foreign = True

    def run(self, module: Module, context: Context) -> Module:
        try:
            after = read_snapshot(self.path)
        except Rejected as reason:
            raise PassFault(PASS_GARBAGE, str(reason)) from None
        if after.target not in (None, context.target.name):
            raise Rejected(f'{self.path.name} is for target "{after.target}", not "{context.target.name}". Pass that.')
        return repaired(after, context)


def read_snapshot(path: Path) -> Module:
    try:
        return from_json(as_text(graph_bytes(path, path.name)) or "", path.parent)
    except Malformed as problem:
        raise Rejected(f"{path.name} cannot be read as a graph: {problem}.") from None


def repaired(module: Module, context: Context) -> Module:
    """A module that does not claim to be normalised may leave out types, and list its ops in any order."""
    if module.has("normalized") or not only_repairable(Judge(context).findings(module)):
        return module
    return Normalize().run(ResolveGlobals().run(module, context), context)
