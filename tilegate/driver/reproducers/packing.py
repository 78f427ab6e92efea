"""Gathers what a failed check knows, for its reproducer."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
import tomli_w
from pydantic import BaseModel

from tilegate import ir
from tilegate.driver.examination import Examination
from tilegate.driver.reproducers.archive import EVIDENCE, GRAPH, Manifest, packed
from tilegate.frontends.inputs.writing import write_npz
from tilegate.frontends.onnx.files import ModelFile, external_files
from tilegate.frontends.source import Arrays
from tilegate.pipeline.instruments import snapshot_name
from tilegate.report import Report
from tilegate.util.identity import versions

FACTS, TARGET, PIPELINE = "facts.json", "target.toml", "pipeline.toml"


class Facts(BaseModel):
    """Files are named from the evidence's folder."""

    versions: dict[str, str]
    inputs: list[str] = []  # all the sets that were run, the generated ones too
    culprit: str | None = None
    rule: str | None = None
    exact: bool = False
    replaces: str | None = None
    before: str | None = None
    after: str | None = None


def write_evidence(examination: Examination, report: Report, folder: Path) -> None:
    """The target and the pipeline in full, the inputs, the graph on each side of the guilty pass, and the versions."""
    folder.mkdir(parents=True)
    setup, culprit = examination.setup, report.blame.pass_ if report.blame else None
    target = tomli_w.dumps(setup.target.model_dump(mode="json", by_alias=True, exclude_none=True))
    (folder / TARGET).write_text(target, encoding="utf-8")
    (folder / PIPELINE).write_text(setup.pipeline.listing(list(setup.passes.leaves())).as_toml(), encoding="utf-8")
    facts = Facts(versions=versions(), culprit=culprit, **dict(_sides(examination, folder)))
    facts.rule = report.blame.rule if report.blame and culprit else None
    for step in (step for step in setup.passes.leaves() if step.name == culprit):
        facts.exact, facts.replaces = step.exact, step.replaces
    if all(isinstance(value, np.ndarray) for each in examination.input_sets for value in each.values()):
        facts.inputs = _saved(examination.input_sets, folder, "inputs")
    (folder / FACTS).write_text(facts.model_dump_json(indent=2), encoding="utf-8")


def save_reproducer(examination: Examination, report: Report, path: str | os.PathLike[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="tilegate-") as name:
        folder = Path(name)
        write_evidence(examination, report, folder / EVIDENCE)
        (folder / GRAPH).mkdir()
        members = _graph_files(examination, folder / GRAPH)
        expected = [examination.expected_for(index) for index in range(len(examination.expected))]
        manifest = Manifest(
            graph=None if examination.snapshots else next(iter(members)),
            inputs=_given(examination, folder),
            expected=_saved(expected, folder, "expected"),
            target=f"{EVIDENCE}/{TARGET}",
            options=examination.setup.options.model_dump(mode="json", exclude_defaults=True),
            devices=[report.blame.device] if report.blame and report.blame.device else [],
        )
        members |= {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
        with Path(path).open("wb") as archive:
            archive.writelines(packed(manifest, report, {k: partial(_opened, v) for k, v in members.items()}))


def _opened(path: Path) -> IO[bytes]:
    return path.open("rb")


def _given(examination: Examination, folder: Path) -> list[str]:
    """The input files as they came. Arrays that came from Python are in the evidence."""
    if not all(isinstance(each, str | os.PathLike) and Path(each).is_file() for each in examination.inputs):
        return []
    names = [f"inputs-{k}/{Path(str(each)).name}" for k, each in enumerate(examination.inputs)]
    for name, each in zip(names, examination.inputs, strict=True):
        (folder / name).parent.mkdir()
        shutil.copyfile(str(each), folder / name)
    return names


def _graph_files(examination: Examination, spare: Path) -> dict[str, Path]:
    """By their names in the archive, the graph's own first. A graph that came from memory is written to `spare`."""
    graph, paths = examination.graph, [file.path.absolute() for file in examination.snapshots]
    if isinstance(graph, ir.Module):
        ir.save(graph, spare / "graph.json")
        paths = [spare / "graph.json"]
    elif isinstance(graph, ModelFile):
        paths = [graph.given.absolute() if isinstance(graph.given, Path) else graph.as_plain_file(spare / "model.onnx")]
    root = os.path.commonpath([path.parent for path in paths])
    return {f"{GRAPH}/{file.relative_to(root).as_posix()}": file for path in paths for file in _with_weights(path)}


def _with_weights(path: Path) -> list[Path]:
    beside = (path.parent / name for name in (*external_files(path), f"{path.name}.weights"))
    return [path, *(file for file in beside if file.is_file() and file.resolve().is_relative_to(path.parent.resolve()))]


def _sides(examination: Examination, folder: Path) -> Iterator[tuple[str, str]]:
    """`before` and `after`, with the file that each was saved as. Beside each is its text, for people."""
    if examination.programs:
        for name, module in examination.programs[-1].ledger.kept.items():
            (folder / f"{_short(name)}.txt").write_text(ir.to_text(module), encoding="utf-8", errors="replace")
            ir.save(module, folder / f"{_short(name)}.json")
            yield _phase(name), f"{_short(name)}.json"
    elif examination.trail is not None:
        for name, stage in examination.trail.around_the_fault().items():
            (folder / f"{_short(name)}.txt").write_text(stage.text(), encoding="utf-8", errors="replace")
            if stage.file is not None and not examination.snapshots:  # a trace's are in the archive already
                for file in _with_weights(stage.file):
                    copy = folder / _short(name) / file.relative_to(stage.file.parent)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                yield _phase(name), f"{_short(name)}/{stage.file.name}"


def _phase(name: str) -> str:
    return "before" if name.startswith(snapshot_name("before", "")) else "after"


def _short(name: str) -> str:
    return name[:60]


def _saved(sets: list[Arrays], folder: Path, stem: str) -> list[str]:
    named: Mapping[str, Arrays] = {f"{stem}-{k}.npz": arrays for k, arrays in enumerate(sets)}
    for name, arrays in named.items():
        write_npz(folder / name, arrays)
    return list(named)
