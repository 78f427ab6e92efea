"""A folder of dumps, which PyPTO names like `After_004_ExpandFunction_FUNCTION.json`: their order and their stage."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tilegate.adapters.formats import Format, Recorded, SnapshotFile
from tilegate.adapters.pypto.dump import BLOCK_GRAPH, EXECUTE_GRAPH, Dump, read_dump
from tilegate.adapters.pypto.snapshot import DumpSnapshot
from tilegate.targets import Target

_NAME = re.compile(r"(Before|After)_(\d+)_([A-Za-z0-9]+)")
# The pass that takes a function to each of our stages, and for a trace that begins past it, passes that come later.
_PASSES = {"moved": "GenerateMoveOp", "shaped": "InferDynShape"}
_LATER = {
    "moved": "CommonOperationEliminate AxisCombine PadLocalBuffer RemoveUnalignedReshape ReplaceTensor PreGraphProcess",
    "shaped": "SubgraphToFunction InferParamIndex SrcDstBufferMerge AddAlloc OoOSchedule RemoveAlloc InsertSync",
}


class PyptoFormat(Format):
    target = "ascend-910b"

    def read(self, path: Path, target: Target) -> DumpSnapshot:
        return DumpSnapshot(read_dump(path).functions, "tiled", target)

    def passes(self, files: Sequence[SnapshotFile], target: Target) -> list[Recorded]:
        """Order the dumps by their passes' numbers, since by name every `After` would come first.

        Each function is followed on its own, from dump to dump.
        """
        if all(_moment(file) is not None for file in files):
            files = sorted(files, key=lambda file: _moment(file) or 0)
        latest: dict[str, DumpSnapshot] = {}

        def read(file: SnapshotFile) -> DumpSnapshot:
            dump = read_dump(file.path)
            earlier = {each.name: latest[each.name] for each in dump.functions if each.name in latest}
            stage = _stage(file, files, dump)
            snapshot = DumpSnapshot(dump.functions, stage, target, earlier, is_in_order=_moment(file) is not None)
            latest.update((each.name, snapshot) for each in dump.functions)
            return snapshot

        def is_input(file: SnapshotFile) -> bool:
            """Nothing in the trace made a function that is first seen before the first pass."""
            return file is files[0] or (file.name.startswith("Before") and _moment(file) == _moment(files[0]))

        return [Recorded(file, partial(read, file), is_input(file)) for file in files]


PYPTO = PyptoFormat()


def _moment(file: SnapshotFile) -> float | None:
    """Return when a dump was written: before pass N is N, and after it N + 0.5."""
    named = _NAME.search(file.name)
    return named and int(named[2]) + 0.5 * (named[1] == "After")


def _stage(file: SnapshotFile, files: Sequence[SnapshotFile], dump: Dump) -> str:
    """Tell how far a dump has come. It is `assigned` just before `GenerateMoveOp`."""
    if any(function.graphtype in (EXECUTE_GRAPH, BLOCK_GRAPH) for function in dump.functions):
        return "shaped"  # those are cut out later
    position, moment = files.index(file), _moment(file)
    for stage in ("shaped", "moved"):
        marks = [each for each in files if _PASSES[stage] in each.name]
        passed = any(files.index(each) <= position and "Before" not in each.name for each in marks)
        if passed or (not marks and any(name in file.name for name in _LATER[stage].split())):
            return stage
    for mark in (each for each in files if _PASSES["moved"] in each.name):
        if moment is None or (when := _moment(mark)) is None:
            return "assigned" if files.index(mark) - position <= 1 else "tiled"
        if moment >= int(when) - 0.5:
            return "assigned" if moment <= int(when) else "moved"
    return "tiled"
