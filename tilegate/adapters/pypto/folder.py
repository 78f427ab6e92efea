"""A folder of dumps, which PyPTO names like `After_004_ExpandFunction_FUNCTION.json`: their order and their stage."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tilegate.adapters.formats import Format, Recorded, SnapshotFile
from tilegate.adapters.pypto.dump import BLOCK_GRAPH, EXECUTE_GRAPH, Dump, read_dump
from tilegate.adapters.pypto.snapshot import DumpSnapshot
from tilegate.targets import Target

_NAME = re.compile(r"(Before|After)_(\d+)_([A-Za-z0-9]+)")
_FOLDER = re.compile(r"Pass_\d+_\w+")
# Numbers restart with each strategy. These passes are those of the strategies before and after the main one.
_STRATEGIES = {"LoopUnroll": -1, "DynAttrToStatic": 1}
# The pass that takes a function to each of our stages, and for a trace that begins past it, passes that come later.
_PASSES = {"synchronized": "InsertSync", "shaped": "InferDynShape", "moved": "GenerateMoveOp"}
_LATER = {
    "synchronized": "GlobalMemoryReuse CodegenPreproc DynAttrToStatic",
    "shaped": "SubgraphToFunction InferParamIndex SrcDstBufferMerge AddAlloc OoOSchedule RemoveAlloc InsertSync",
    "moved": "CommonOperationEliminate AxisCombine PadLocalBuffer RemoveUnalignedReshape ReplaceTensor PreGraphProcess",
}


class _Moment(NamedTuple):
    """When a dump was written."""

    strategy: int
    number: int
    is_after: bool


class PyptoFormat(Format):
    target = "ascend-910b"

    def claims(self, path: Path) -> bool:
        """Take the dumps in the passes' own folders. The graphs and the other JSON beside those are no passes."""
        return bool(
            path.suffix == ".json" and _FOLDER.fullmatch(path.absolute().parent.name) and _NAME.match(path.name)
        )

    def read(self, path: Path, target: Target) -> DumpSnapshot:
        return DumpSnapshot(read_dump(path).functions, "tiled", target)

    def passes(self, files: Sequence[SnapshotFile], target: Target) -> list[Recorded]:
        """Order the dumps as they were written. Each compilation has a folder, and is followed on its own."""
        compilations: dict[Path | None, list[SnapshotFile]] = {}
        for file in files:
            compilations.setdefault(file.path.parent.parent if self.claims(file.path) else None, []).append(file)
        return [step for each in compilations.values() for step in _Compilation(each, target).passes()]


PYPTO = PyptoFormat()


class _Compilation:
    """The dumps of one program. Each of its functions is followed from dump to dump."""

    def __init__(self, files: Sequence[SnapshotFile], target: Target) -> None:
        self.target = target
        self.moments = {file: moment for file in files if (moment := _moment(file))}
        # By name, every `After` would come first.
        self.files = sorted(files, key=self.moments.__getitem__) if len(self.moments) == len(files) else list(files)
        self.latest: dict[str, DumpSnapshot] = {}

    def passes(self) -> list[Recorded]:
        return [Recorded(file, partial(self._read, file), self._is_input(file)) for file in self.files]

    def _read(self, file: SnapshotFile) -> DumpSnapshot:
        dump = read_dump(file.path)
        earlier = {each.name: self.latest[each.name] for each in dump.functions if each.name in self.latest}
        stage, is_in_order = self._stage(file, dump), file in self.moments
        snapshot = DumpSnapshot(dump.functions, stage, self.target, earlier, is_in_order, self._is_unanswered(file))
        self.latest.update((each.name, snapshot) for each in dump.functions)
        return snapshot

    def _is_input(self, file: SnapshotFile) -> bool:
        """Tell whether no pass of the trace made a dump: it is from before the first, or before the main strategy."""
        moment, first = self.moments.get(file), self.moments.get(self.files[0])
        is_before_all = moment is not None and not moment.is_after and moment in (first, _Moment(0, 0, False))
        return file is self.files[0] or is_before_all

    def _is_unanswered(self, file: SnapshotFile) -> bool:
        """Tell whether a pass's own folder has a dump from before it, and none of that function from after it."""
        answer = file.path.with_name(re.sub("^Before", "After", file.path.name))
        return PYPTO.claims(file.path) and not answer.exists()

    def _stage(self, file: SnapshotFile, dump: Dump) -> str:
        """Tell how far a dump has come. It is `assigned` just before `GenerateMoveOp`."""
        reached = next((stage for stage in _PASSES if self._has_reached(file, stage)), None)
        is_cut_out = any(function.graphtype in (EXECUTE_GRAPH, BLOCK_GRAPH) for function in dump.functions)
        if is_cut_out and reached != "synchronized":
            return "shaped"
        if reached:
            return reached
        for mark in self._dumps_of(_PASSES["moved"]):
            moment, moving = self.moments.get(file), self.moments.get(mark)
            if moment is None or moving is None:
                return "assigned" if self.files.index(mark) - self.files.index(file) <= 1 else "tiled"
            if moment >= _Moment(moving.strategy, moving.number - 1, True):
                return "assigned" if moment <= moving._replace(is_after=False) else "moved"
        return "tiled"

    def _has_reached(self, file: SnapshotFile, stage: str) -> bool:
        if marks := self._dumps_of(_PASSES[stage]):
            position = self.files.index(file)
            return any("Before" not in _stem(each) and self.files.index(each) <= position for each in marks)
        return any(name in _stem(file) for name in _LATER[stage].split())

    def _dumps_of(self, pass_name: str) -> list[SnapshotFile]:
        return [each for each in self.files if pass_name in _stem(each)]


def _stem(file: SnapshotFile) -> str:
    """Return a dump's name, without that of its function, which a user chose."""
    named = _NAME.search(file.name)
    return named[0] if named else file.name


def _moment(file: SnapshotFile) -> _Moment | None:
    named = _NAME.search(file.name)
    return named and _Moment(_STRATEGIES.get(named[3], 0), int(named[2]), named[1] == "After")
