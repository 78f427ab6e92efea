"""Finds the snapshots in a folder, tells their forms apart, and puts them in order."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilegate.adapters.formats import Format, SnapshotFile, installed_formats
from tilegate.adapters.fx.snapshot import FxRecording
from tilegate.adapters.native import NATIVE
from tilegate.adapters.onnx import ONNX
from tilegate.adapters.pypto import PYPTO
from tilegate.adapters.recordings.format import Recording
from tilegate.adapters.recordings.journal import JOURNAL
from tilegate.adapters.recordings.reading import read_journal
from tilegate.adapters.tflite import TFLITE
from tilegate.adapters.tvm.snapshot import TvmRecording
from tilegate.checks.recorder import INPUT
from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes
from tilegate.options import CheckOptions

_SUFFIX = re.compile(
    r"\.(onnx|onnxtxt|onnxtext|onnxjson|textproto|txtpb|pbtxt|prototxt|tflite|json)(\.gz)?$", re.IGNORECASE
)
_UNREAD = (".pb", ".ort")  # a tensor, or a graph of another tool's; but it may be meant for a snapshot
# These steer the checkers of tilegate's IR, which other forms do not go through.
_FOR_IR = ("forbid_host", "numerics", "check_types", "check_before", "unchecked", "twice", "pass_limit")
_RECORDINGS: dict[str, type[Recording]] = {"fx": FxRecording, "tvm": TvmRecording}


@dataclass(frozen=True)
class Listing:
    files: list[SnapshotFile]
    notes: list[str]


def list_snapshots(root: Path) -> Listing:
    """List a trace. Subfolders count too: PyPTO makes one for each pass."""
    if not root.exists():
        raise Rejected(f"There is no folder {root.name}.")
    if (root / JOURNAL).is_file():
        return Listing(_recording(root).files, [])
    inside = {path: path.relative_to(root).parts for path in root.rglob("*")} if root.is_dir() else {root: (root.name,)}
    shown = [path for path, parts in inside.items() if not path.is_dir() and not any(p[0] == "." for p in parts)]
    shown.sort(key=lambda path: ([_natural(part) for part in inside[path]], inside[path]))
    if recorded := [path.parent for path in shown if path.name == JOURNAL]:
        raise Rejected(f"{recorded[0].name} is a recorder's folder, and a trace of its own. Give that folder.")
    for format_ in (*installed_formats(), PYPTO):
        if claimed := [path for path in shown if path.is_file() and format_.claims(path)]:
            names = _names([inside[path] for path in claimed], [path.stem for path in claimed])
            return Listing([SnapshotFile(*each, format_) for each in zip(claimed, names, strict=True)], [])
    paths = [path for path in shown if _SUFFIX.search(path.name)]
    if broken := [path for path in paths if not path.is_file()]:
        raise Rejected(f"{'/'.join(inside[broken[0]])} is a broken link, or no regular file.")
    formats = _formats(paths, root)
    names = _names([inside[path] for path in formats], [_SUFFIX.sub("", path.name) for path in formats])
    notes = [f"{path.name} is no graph, and was left out." for path in paths if path not in formats]
    if unread := [path.name for path in shown if path.suffix in _UNREAD]:
        more = f" and {len(unread) - 1} more like it" if unread[1:] else ""
        notes.append(f"Left out {unread[0]}{more}: a snapshot's name ends in .onnx, .tflite or .json.")
    return Listing([SnapshotFile(path, name, formats[path]) for path, name in zip(formats, names, strict=True)], notes)


def require_applicable(listing: Listing, options: CheckOptions, devices: Sequence[object]) -> None:
    """Refuse what would be ignored, so that "passed" does not seem to cover it."""
    given = list(options.model_dump(include={*_FOR_IR}, exclude_defaults=True))
    if devices:
        given.append("devices")
    if given and listing.files[-1].format is not NATIVE:
        raise Rejected(f"The option {given[0]} is for snapshots in tilegate's JSON form, and this trace has none.")


def _recording(folder: Path) -> Recording:
    header, steps = read_journal(folder)
    if header.compiler not in _RECORDINGS:
        raise Rejected(
            f"The recording is of {header.compiler!r}, and tilegate reads those of {' and '.join(_RECORDINGS)}."
        )
    return _RECORDINGS[header.compiler](folder, header, steps)


def _formats(paths: Sequence[Path], root: Path) -> dict[Path, Format]:
    """Tell the built-in formats apart, and leave out the files that are no graphs."""
    forms = {path: _form(path) for path in paths}
    seen = set(forms.values())
    if "pypto" in seen and seen & {"tilegate", "onnx", "tflite"}:
        raise Rejected(f"{root.name} mixes PyPTO's dumps with graphs of another form. Give each a folder of its own.")
    if {"onnx", "tflite"} <= seen:
        raise Rejected(f"{root.name} mixes ONNX and TFLite models. Give each a folder of its own.")
    # `[]` or `{}` may be what a pass left of a graph in JSON, but not where there is none.
    strays = {"other"}
    if "tilegate" not in seen:
        strays |= {"list"} if "pypto" in seen else {"list", "empty"}
    of_json = PYPTO if "pypto" in seen else NATIVE
    models: dict[str, Format] = {"onnx": ONNX, "tflite": TFLITE}
    formats = {path: models.get(form, of_json) for path, form in forms.items() if form not in strays}
    if not formats:
        raise Rejected("The folder holds no snapshots: no ONNX or TFLite files, and no graphs in JSON.")
    return formats


def _names(files: Sequence[tuple[str, ...]], stems: Sequence[str]) -> list[str]:
    """Name each pass by its file's stem, or by its path if the stem would not tell it from another, or the input."""
    counts = Counter(stems if stems[0] == INPUT else [*stems, INPUT])
    return [stem if counts[stem] == 1 else "/".join(parts) for stem, parts in zip(stems, files, strict=True)]


def _natural(name: str) -> list[tuple[str, int]]:
    """Return a key by which step2 comes before step10."""
    return [(word.lower(), int(number or -1)) for word, number in re.findall(r"(\D*)(\d*)", _SUFFIX.sub("", name))]


def _form(path: Path) -> str:
    """Tell what a file holds. JSON that cannot be read is "damaged": leaving it out would hide its pass's fault."""
    if re.search(r"\.tflite(\.gz)?$", path.name, re.IGNORECASE):
        return "tflite"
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
