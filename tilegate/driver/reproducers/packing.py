"""Gathers what a failed check knows, for its reproducer."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import tomli_w
from pydantic import BaseModel

from tilegate import ir
from tilegate.driver.record import Record
from tilegate.driver.reproducers.archive import EVIDENCE, GRAPH, Manifest, packed
from tilegate.driver.reproducers.reduced import GRAPH_NAMES
from tilegate.errors import Rejected
from tilegate.frontends.inputs.writing import write_npz
from tilegate.frontends.onnx.files import external_files
from tilegate.frontends.reading import form_of
from tilegate.frontends.source import Arrays
from tilegate.options import Precision
from tilegate.pipeline.instruments import snapshot_name
from tilegate.report import Report
from tilegate.util.identity import versions

FACTS, TARGET, PIPELINE = "facts.json", "target.toml", "pipeline.toml"
MAX_STEM = 60


class Facts(BaseModel):
    """What a replay needs to know of the failure. Files are named from the evidence's folder."""

    versions: dict[str, str]
    inputs: list[str] = []  # the sets that were given or generated
    probes: dict[str, str] = {}  # the one that shows the failure, by its description
    tuned_for: dict[str, int] | None = None  # by label; in the first form of a reproducer, the inputs' sizes
    culprit: str | None = None
    rule: str | None = None
    exact: bool = False
    replaces: str | None = None
    precision: Precision | None = None
    before: str | None = None
    after: str | None = None


def write_evidence(record: Record, report: Report, folder: Path) -> None:
    """Write the target and the pipeline in full, the inputs, the graph on each side of the pass, and the versions."""
    folder.mkdir(parents=True)
    config, culprit = record.request.config, report.blame.pass_ if report.blame else None
    target = tomli_w.dumps(config.target.model_dump(mode="json", by_alias=True, exclude_none=True))
    (folder / TARGET).write_text(target, encoding="utf-8")
    (folder / PIPELINE).write_text(config.pipeline.listing(list(config.passes.leaves())).as_toml(), encoding="utf-8")
    facts = Facts(versions=versions(), culprit=culprit, rule=report.blame.rule if report.blame and culprit else None)
    facts.before, facts.after = (_saved_side(record, phase, folder) for phase in ("before", "after"))
    if step := next((step for step in config.passes.leaves() if step.name == culprit), None):
        facts.exact, facts.replaces = step.exact, step.replaces
        facts.precision = config.options.precision.get(step.name, step.precision)
    facts.tuned_for = record.tuned_for
    if all(isinstance(value, np.ndarray) for each in record.input_sets for value in each.inputs.values()):
        facts.inputs = _saved([each.inputs for each in record.input_sets if not each.probe], folder, "inputs")
        if (showing := record.showing) is not None and showing.probe:
            facts.probes = {showing.probe: _saved([showing.inputs], folder, "probe")[0]}
    (folder / FACTS).write_text(facts.model_dump_json(indent=2), encoding="utf-8")


def save_reproducer(record: Record, report: Report, path: str | os.PathLike[str]) -> None:
    request = record.request
    if request.snapshots and request.snapshots[0].format.is_code:
        raise Rejected("A reproducer holds no code, and these snapshots are code. Their folder reproduces the failure.")
    with tempfile.TemporaryDirectory(prefix="tilegate-") as name:
        folder = Path(name)
        write_evidence(record, report, folder / EVIDENCE)
        (folder / GRAPH).mkdir()
        members = _graph_files(record, folder / GRAPH)
        manifest = Manifest(
            graph=None if request.snapshots else next(iter(members)),
            inputs=_given(request.inputs, folder),
            expected=_saved([each.expected for each in record.input_sets if each.expected], folder, "expected"),
            target=f"{EVIDENCE}/{TARGET}",
            options=request.config.options.model_dump(mode="json", exclude_defaults=True),
            devices=[report.blame.device] if report.blame and report.blame.device else [],
        )
        members |= {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
        with Path(path).open("wb") as archive:
            archive.writelines(packed(manifest, report, {k: partial(_opened, v) for k, v in members.items()}))


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


def _given(inputs: Sequence[object], folder: Path) -> list[str]:
    """Copy the input files as they came. Arrays that came from Python are in the evidence."""
    if not all(isinstance(each, str | os.PathLike) and Path(each).is_file() for each in inputs):
        return []
    names = [f"inputs-{k}/{Path(str(each)).name}" for k, each in enumerate(inputs)]
    for name, each in zip(names, inputs, strict=True):
        (folder / name).parent.mkdir()
        shutil.copyfile(str(each), folder / name)
    return names


def _graph_files(record: Record, spare: Path) -> dict[str, Path]:
    """List the files by their names in the archive, the graph's own first. One from memory is written to `spare`."""
    graph, paths = record.request.graph, [file.path.absolute() for file in record.request.snapshots]
    if isinstance(graph, ir.Module):
        paths = [spare / "graph.json"]
        ir.save(graph, paths[0])
    elif isinstance(graph, Path):
        paths = [graph.absolute()]
    elif graph is not None:
        paths = [spare / GRAPH_NAMES[form_of(graph)]]
        paths[0].write_bytes(graph)
    root = os.path.commonpath([path.parent for path in paths])
    return {f"{GRAPH}/{file.relative_to(root).as_posix()}": file for path in paths for file in _with_weights(path)}


def _with_weights(path: Path) -> list[Path]:
    beside = (path.parent / name for name in (*external_files(path), f"{path.name}.weights"))
    return [path, *(file for file in beside if file.is_file() and file.resolve().is_relative_to(path.parent.resolve()))]


def _saved_side(record: Record, phase: str, folder: Path) -> str | None:
    """Save the snapshot on one side of the guilty pass, with its text beside it for people, and name its file."""
    for name, snapshot in record.around_the_fault.items():
        if name.startswith(snapshot_name(phase, "")):
            (folder / f"{name[:MAX_STEM]}.txt").write_text(snapshot.text(), encoding="utf-8", errors="replace")
            is_in_the_archive = bool(record.request.snapshots) and snapshot.module is None
            file = None if is_in_the_archive else snapshot.save(folder, name[:MAX_STEM])
            return file.relative_to(folder).as_posix() if file else None
    return None


def _saved(sets: Sequence[Arrays], folder: Path, stem: str) -> list[str]:
    named = {f"{stem}-{k}.npz": arrays for k, arrays in enumerate(sets)}
    for name, arrays in named.items():
        write_npz(folder / name, arrays)
    return list(named)
