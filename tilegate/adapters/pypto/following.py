"""Follows functions through a folder of dumps, which PyPTO names like `After_004_ExpandFunction_FUNCTION.json`."""

import re
from collections.abc import Sequence
from functools import partial

from tilegate.adapters.folders import SnapshotFile
from tilegate.adapters.pypto import meaning, rules
from tilegate.adapters.pypto.dump import BLOCK_GRAPH, EXECUTE_GRAPH, Dump, Function, read_dump
from tilegate.adapters.pypto.rules import Reached
from tilegate.adapters.trail import Stage, Trail
from tilegate.checks.numerics import locating
from tilegate.checks.numerics.comparison import compare, describe
from tilegate.checks.numerics.stepwise import VALUES_UNCHANGED, WIDE_SHARE
from tilegate.checks.recorder import INPUT, PASS_GARBAGE, Ledger, PassFault
from tilegate.errors import Rejected
from tilegate.options import CheckOptions
from tilegate.report import Finding, Numerics
from tilegate.targets import Target

_NAME = re.compile(r"(Before|After)_(\d+)_([A-Za-z0-9]+)")
_MARKS = {Reached.MOVED: "GenerateMoveOp", Reached.SHAPED: "InferDynShape"}
# For a trace that begins past a mark: passes that come after it.
_LATER = {
    Reached.MOVED: "CommonOperationEliminate AxisCombine PadLocalBuffer RemoveUnalignedReshape "
    "ReplaceTensor PreGraphProcess",
    Reached.SHAPED: "SubgraphToFunction InferParamIndex SrcDstBufferMerge AddAlloc OoOSchedule RemoveAlloc InsertSync",
}


def in_pass_order(files: Sequence[SnapshotFile]) -> list[SnapshotFile]:
    """By name, every `After` would come first."""
    return (
        sorted(files, key=lambda file: _moment(file) or 0)
        if all(_moment(file) is not None for file in files)
        else list(files)
    )


def follow(trail: Trail, files: Sequence[SnapshotFile], target: Target, options: CheckOptions) -> None:
    latest: dict[str, tuple[Function, Stage]] = {}
    for file in files:
        # Nothing in the trace made a function that is first seen before a pass.
        given = file is files[0] or (file.name.startswith("Before") and _moment(file) == _moment(files[0]))
        with trail.row(file.name) as row:
            dump = _read(file, given)
            earlier = next((latest[each.name][1] for each in dump.functions if each.name in latest), None)
            trail.stages.append(stage := Stage(file.name, partial(_text, dump), file.path, earlier))
            row.ops = sum(len(function.operations) for function in dump.functions)
            row.changed = earlier is not None and earlier.text() != stage.text()
            reached = _reached(file, files, dump)
            found = [finding for each in dump.functions for finding in rules.findings(each, reached, target)]
            trail.ledger.add(found, INPUT if given else None)
            pairs = [(latest[each.name][0], each) for each in dump.functions if each.name in latest]
            if found or not pairs or _moment(file) is None:
                row.numerics = Numerics(method="it breaks a rule" if found else "there is no earlier dump of it")
            else:
                _compare(trail.ledger, pairs, options)
            latest |= {function.name: (function, stage) for function in dump.functions}
        if trail.ledger.blame is not None:
            return


def _read(file: SnapshotFile, given: bool) -> Dump:
    try:
        return read_dump(file.path)
    except Rejected as reason:
        if given:
            raise
        raise PassFault(PASS_GARBAGE, str(reason)) from None


def _text(dump: Dump) -> str:
    return "\n".join(function.text() for function in dump.functions)


def _moment(file: SnapshotFile) -> float | None:
    """When it was written: before pass N is N, and after it N + 0.5."""
    named = _NAME.search(file.name)
    return named and int(named[2]) + 0.5 * (named[1] == "After")


def _reached(file: SnapshotFile, files: Sequence[SnapshotFile], dump: Dump) -> Reached:
    if any(function.graphtype in (EXECUTE_GRAPH, BLOCK_GRAPH) for function in dump.functions):
        return Reached.SHAPED  # those are cut out later
    position, moment = files.index(file), _moment(file)
    for reached in (Reached.SHAPED, Reached.MOVED):
        marks = [each for each in files if _MARKS[reached] in each.name]
        passed = any(files.index(each) <= position and "Before" not in each.name for each in marks)
        if passed or (not marks and any(name in file.name for name in _LATER[reached].split())):
            return reached
    for mark in (each for each in files if _MARKS[Reached.MOVED] in each.name):
        if moment is None or (when := _moment(mark)) is None:
            return Reached.ASSIGNED if files.index(mark) - position <= 1 else Reached.START
        if moment >= int(when) - 0.5:
            return Reached.ASSIGNED if moment <= int(when) else Reached.MOVED
    return Reached.START


def _compare(ledger: Ledger, pairs: Sequence[tuple[Function, Function]], options: CheckOptions) -> None:
    error, findings = 0.0, list[Finding]()
    share = next(each for each in (options.pass_tolerance, options.tolerance, WIDE_SHARE) if each is not None)
    try:
        for old, new in pairs:
            if _ends(old) != _ends(new):
                raise meaning.NoMeaning("its inputs or outputs have other shapes than before")
            before, after = meaning.run(old, options.seed), meaning.run(new, options.seed)
            for was, magic in zip(old.outcasts, new.outcasts, strict=True):
                found = compare(after[magic], before[was], share)
                error = max(error, found.error)
                if found.wrong is not None:
                    pattern = locating.pattern(found.wrong, after[magic], before[was])
                    mismatch = found.mismatch(f"tensor {magic}", 0, pattern)
                    message = f"@{new.name} changes tensor {magic}: {describe(mismatch)}"
                    makers = new.producers[magic]
                    where = {"op": makers[0].label, "origin": makers[0].origin} if len(makers) == 1 else {}
                    findings.append(VALUES_UNCHANGED.finding(message, function=new.name, mismatch=mismatch, **where))
    except meaning.NoMeaning as why:
        if not findings:
            ledger.row.numerics = Numerics(method=str(why))
            return
    ledger.numerics(error, "the outputs, on random inputs in float64", findings)
    ledger.add(findings)


def _ends(function: Function) -> list[list[list[int]]]:
    casts = (function.incasts, function.outcasts)
    return [[function.tensors[magic].shape for magic in each if magic in function.tensors] for each in casts]
