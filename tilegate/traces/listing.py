"""Finds the snapshots in a folder, tells their forms apart, and puts them in order."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes

Form = Literal["onnx", "tilegate", "pypto"]
_SUFFIX = re.compile(r"\.(onnx|onnxtxt|onnxtext|onnxjson|textproto|txtpb|pbtxt|prototxt|json)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class SnapshotFile:
    path: Path
    name: str  # its pass's
    form: Form
    exact: bool = False  # as on `Pass`; only a reproducer knows these two
    replaces: str | None = None


@dataclass(frozen=True)
class Listing:
    files: list[SnapshotFile]
    notes: list[str]


def list_snapshots(root: Path) -> Listing:
    """Subfolders count too: PyPTO makes one for each pass."""
    if not root.exists():
        raise Rejected(f"There is no folder {root.name}.")
    inside = {path: path.relative_to(root).parts for path in root.rglob("*")} if root.is_dir() else {root: (root.name,)}
    named = (
        path for path, parts in inside.items() if _SUFFIX.search(path.name) and not any(p[0] == "." for p in parts)
    )
    paths = sorted(filter(Path.is_file, named), key=lambda path: [_natural(part) for part in inside[path]])
    forms = {path: _form(path) for path in paths}
    known = [form for form in forms.values() if form in ("tilegate", "pypto")]
    usual: Form = "pypto" if "pypto" in known else "tilegate"
    others = [path for path, form in forms.items() if form == "other" or (form == "list" and usual == "pypto")]
    files = [
        SnapshotFile(path, _SUFFIX.sub("", path.name), "onnx" if forms[path] == "onnx" else usual)
        for path in paths
        if path not in others
    ]
    if not files:
        raise Rejected(f"{root.name} holds no snapshots: no ONNX files, and no graphs in JSON.")
    if usual == "pypto" and ("tilegate" in known or "onnx" in forms.values()):
        raise Rejected(f"{root.name} mixes PyPTO's dumps with graphs of another form. Give each a folder of its own.")
    return Listing(files, [f"{path.name} is no graph, and was left out." for path in others])


def _natural(name: str) -> list[tuple[str, int]]:
    """A key by which step2 comes before step10."""
    return [(word.lower(), int(number or -1)) for word, number in re.findall(r"(\D*)(\d*)", _SUFFIX.sub("", name))]


def _form(path: Path) -> str:
    """JSON that cannot be read is "damaged", and taken for a snapshot: leaving it out would hide its pass's fault."""
    if not re.search(r"\.json(\.gz)?$", path.name, re.IGNORECASE):
        return "onnx"
    try:
        document = json.loads(as_text(graph_bytes(path, path.name)) or "")
    except (Rejected, ValueError, RecursionError):
        return "damaged"
    if not isinstance(document, dict):
        return "list" if isinstance(document, list) else "damaged"
    if document.keys() & {"ir_version", "irVersion"}:
        return "onnx"
    if document.get("format") == "tilegate":
        return "tilegate"
    functions = document.get("functions")
    if isinstance(functions, list) and any(isinstance(each, dict) and "operations" in each for each in functions):
        return "pypto"
    return "damaged" if not document or document.keys() & {"functions", "entryhash", "entry"} else "other"
