"""Finds the snapshots in a folder, tells their forms apart, and puts them in order."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tilegate.checks.recorder import INPUT
from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes
from tilegate.options import CheckOptions

Form = Literal["onnx", "tilegate", "pypto"]
_SUFFIX = re.compile(r"\.(onnx|onnxtxt|onnxtext|onnxjson|textproto|txtpb|pbtxt|prototxt|json)(\.gz)?$", re.IGNORECASE)
_UNREAD = (".pb", ".ort")  # a tensor, or a graph of another tool's; but it may be meant for a snapshot
# These steer the checkers of tilegate's IR, which other forms do not go through.
_FOR_IR = ("forbid_host", "numerics", "check_types", "check_before", "unchecked", "twice", "pass_limit")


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
    shown = [path for path, parts in inside.items() if not path.is_dir() and not any(p[0] == "." for p in parts)]
    shown.sort(key=lambda path: ([_natural(part) for part in inside[path]], inside[path]))
    paths = [path for path in shown if _SUFFIX.search(path.name)]
    for path in (path for path in paths if not path.is_file()):
        raise Rejected(f"{'/'.join(inside[path])} is a broken link, or no regular file.")
    forms = {path: _form(path) for path in paths}
    known = [form for form in forms.values() if form in ("tilegate", "pypto")]
    usual: Form = "pypto" if "pypto" in known else "tilegate"
    # `[]` or `{}` may be what a pass left of a graph in JSON, but not where there is none.
    strays = ["other", *["list"] * ("tilegate" not in known), *["empty"] * (not known)]
    others = [path for path in paths if forms[path] in strays]
    kept = [path for path in paths if path not in others]
    files = [
        SnapshotFile(path, name, "onnx" if forms[path] == "onnx" else usual)
        for path, name in zip(kept, _names([inside[path] for path in kept]), strict=True)
    ]
    if not files:
        raise Rejected("The folder holds no snapshots: no ONNX files, and no graphs in JSON.")
    if usual == "pypto" and ("tilegate" in known or "onnx" in forms.values()):
        raise Rejected(f"{root.name} mixes PyPTO's dumps with graphs of another form. Give each a folder of its own.")
    notes = [f"{path.name} is no graph, and was left out." for path in others]
    if unread := [path.name for path in shown if path.suffix in _UNREAD]:
        more = f" and {len(unread) - 1} more like it" if unread[1:] else ""
        notes.append(f"Left out {unread[0]}{more}: a snapshot's name ends in .onnx or .json.")
    return Listing(files, notes)


def require_applicable(listing: Listing, options: CheckOptions, devices: Sequence[object]) -> None:
    """Refuse what would be ignored, so that "passed" does not seem to cover it."""
    if listing.files[-1].form != "tilegate":
        given = [*options.model_dump(include={*_FOR_IR}, exclude_defaults=True), *["devices"] * bool(devices)]
        for name in given:
            raise Rejected(f"The option {name} is for snapshots in tilegate's JSON form, and this trace has none.")


def _names(files: Sequence[tuple[str, ...]]) -> list[str]:
    """Each file's stem, or its path where the stem would not tell it from another pass, or from the input."""
    stems = [_SUFFIX.sub("", parts[-1]) for parts in files]
    counts = Counter([*stems, *[INPUT] * (INPUT not in stems[:1])])
    return [stem if counts[stem] == 1 else "/".join(parts) for stem, parts in zip(stems, files, strict=True)]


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
    if document.keys() & {"functions", "entryhash", "entry"}:
        return "damaged"
    return "other" if document else "empty"
