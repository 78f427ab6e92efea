"""Names the cause of a failure, so that graphs which show one bug are counted as one."""

import hashlib
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import onnx

from tilegate.checks.numerics.differential import EXPECTED_IS_WRONG
from tilegate.checks.pass_faults import PASS_GARBAGE, PASS_RAISED
from tilegate.errors import Rejected
from tilegate.frontends.onnx.support import all_nodes
from tilegate.report import Report
from tilegate.util import toml

# What differs between two graphs that meet one bug: quotations, shapes, and any word with a digit in it.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\[[^\]]*\]|\{[^}]*\}|[\w./%@#-]*\d[\w./-]*|[\s,-]+""")
_BY_MESSAGE = (PASS_RAISED.name, PASS_GARBAGE.name)
_NAMED_OPS = 3


def cause_of(report: Report, model: onnx.ModelProto) -> str:
    """Name a failure by its symptom or, if that is the same for every bug, by the ops of its graph."""
    if report.blame is None or not is_named_by_its_graph(report):
        return symptom_of(report, model)
    kinds = sorted({node.op_type for node, _ in all_nodes(model)} - {"Constant"})
    digest = hashlib.sha256(" ".join(kinds).encode()).hexdigest()[:6]
    ops = "-".join(kinds if len(kinds) <= _NAMED_OPS else [*kinds[:_NAMED_OPS], digest])
    return _joined(report.blame.pass_ or "", EXPECTED_IS_WRONG.name, ops)


def is_named_by_its_graph(report: Report) -> bool:
    """Tell whether a compiler was wrong before its first snapshot, as an importer can be. No op is blamed for that."""
    return report.blame is not None and report.blame.rule == EXPECTED_IS_WRONG.name


def symptom_of(report: Report, model: onnx.ModelProto) -> str:
    """Join the pass or device, the rule and the op. Where no op is at fault, a hash of the message stands for it."""
    if (blame := report.blame) is None:
        return _joined("error", _gist(report.summary))
    if is_named_by_its_graph(report):
        return _joined(blame.pass_ or "", EXPECTED_IS_WRONG.name)
    names = [row.name for row in report.passes]
    is_on_onnx = blame.pass_ in names and ("import" not in names or names.index(blame.pass_) <= names.index("import"))
    kinds = {node.name: node.op_type for node, _ in all_nodes(model)}
    of_a_node = next((kinds[name] for name in blame.origin if name in kinds), None)
    of_the_ir = blame.op and blame.op.partition("#")[0]
    op = (of_a_node or of_the_ir) if is_on_onnx or blame.device else (of_the_ir or of_a_node)
    if blame.rule in _BY_MESSAGE or not op:
        errors = (each.message for row in report.passes for each in row.findings if each.severity == "error")
        op = _gist(next(errors, report.summary))
    return _joined(blame.pass_ or blame.device or "", blame.rule or "device", op)


def _gist(message: str) -> str:
    return hashlib.sha256(_PARTICULARS.sub("", message)[:160].encode(errors="replace")).hexdigest()[:6]


def _joined(*parts: str) -> str:
    """Make a name that is safe as a folder's, and bare as a key in TOML."""
    return "--".join(re.sub(r"[^A-Za-z0-9_]+", "-", part).strip("-")[:60] or "unnamed" for part in parts)


def read_mutes(path: Path) -> dict[str, str]:
    """Read a file of `NAME = "why"` lines. A name may hold `*`."""
    what = f"The mute file {path.name}"
    mutes = toml.read(path, what)
    if wrong := next((name for name, reason in mutes.items() if not isinstance(reason, str)), None):
        raise Rejected(f'{what} must give each failure a reason, as in NAME = "why", and {wrong!r} has none.')
    return mutes


def muting(name: str, mutes: Mapping[str, str]) -> str | None:
    """Say why a failure is muted, or return None."""
    return next((reason for pattern, reason in mutes.items() if fnmatchcase(name.lower(), pattern.lower())), None)
