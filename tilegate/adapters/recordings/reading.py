"""Reads a journal, and works out which of its nested passes are the steps from the first snapshot to the last."""

import fcntl
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from tilegate.adapters.recordings.journal import FORMAT, JOURNAL, OBJECT_NAME, VERSION
from tilegate.checks.recorder import INPUT
from tilegate.errors import Rejected

BETWEEN = "between-passes"  # the row for a change that no pass made
OUTSIDE = "outside-passes"  # the row for a crash while no pass was running, as in code generation
_PIPELINES = ("sequential", "_pipeline")  # what TVM calls a list of passes that has no name of its own

ObjectName = Annotated[str, Field(pattern=f"^{OBJECT_NAME.pattern}$")]


class Header(BaseModel):
    compiler: str
    release: str
    python: str


class _Enter(BaseModel):
    event: Literal["enter"]
    name: str
    snapshot: ObjectName
    is_another_program: bool = False


class _Leave(BaseModel):
    event: Literal["leave"]
    snapshot: ObjectName


class Crash(BaseModel):
    event: Literal["raised"] = "raised"
    error: str | None = None  # None if the journal just stops
    log: str | None = None


class _Stretch(BaseModel):
    event: Literal["open", "close"]


_Event = _Enter | _Leave | Crash | _Stretch
_EVENTS: TypeAdapter[_Event] = TypeAdapter(Annotated[_Event, Field(discriminator="event")])


@dataclass(frozen=True)
class Step:
    """A row of the trace: a pass with the snapshot that it left or, if it crashed, the one that it was given."""

    name: str
    snapshot: str
    crash: Crash | None = None


@dataclass
class _Frame:
    """One run of a pass, with the passes that it ran."""

    began: _Enter
    left: str | None = None
    crash: Crash = field(default_factory=Crash)  # why it left nothing, if it did not
    inner: list["_Frame"] = field(default_factory=list)


def read_journal(folder: Path) -> tuple[Header, list[Step]]:
    """Return a recording's header and its steps, the input first. Raises `Rejected`."""
    try:
        first, *lines = (folder / JOURNAL).read_text(encoding="utf-8").splitlines()
        header = _header(json.loads(first))
        events = [_EVENTS.validate_json(line) for line in lines]
        frames, crash = _nested(events)
    except (OSError, ValueError, ValidationError, IndexError, RecursionError):
        raise Rejected(f"{JOURNAL} is damaged. Record the passes again.") from None
    if not frames:
        raise Rejected("The recording has no passes. Run them while the recorder is in use.")
    if _is_being_written(folder / JOURNAL):
        raise Rejected("The compiler is still recording. Check the folder once it has left its PassContext.")
    steps = _top_level(frames)
    if crash is not None and not any(step.crash for step in steps):
        steps.append(Step(OUTSIDE, steps[-1].snapshot, crash))
    return header, steps


def _is_being_written(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as problem:  # some shared file systems have no locks
            return isinstance(problem, BlockingIOError)
    return False


def _header(document: Any) -> Header:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError
    if document.get("version") != VERSION:
        raise Rejected(f"{JOURNAL} is of version {document.get('version')}, and this tilegate reads {VERSION}.")
    return Header.model_validate(document)


def _nested(events: Sequence[_Event]) -> tuple[list[_Frame], Crash | None]:
    """Return the outermost passes, and the compiler's crash if it had one that is no pass's."""
    top: list[_Frame] = []
    stack: list[_Frame] = []
    crash, open_stretches = None, 0
    for event in events:
        if isinstance(event, _Enter):
            (stack[-1].inner if stack else top).append(frame := _Frame(event))
            stack.append(frame)
        elif isinstance(event, _Leave):
            stack.pop().left = event.snapshot
        elif isinstance(event, _Stretch):
            open_stretches += 1 if event.event == "open" else -1
        elif stack:
            stack.pop().crash = event
        else:
            crash = crash or event
    return top, crash or (Crash() if open_stretches else None)


def _top_level(frames: Sequence[_Frame]) -> list[Step]:
    steps = [Step(INPUT, frames[0].began.snapshot)]
    for frame in frames:
        given = frame.began.snapshot
        if frame.began.is_another_program:
            if any(step.crash or step.snapshot != steps[0].snapshot for step in steps):
                raise Rejected(
                    f"The recording holds two programs: {frame.began.name} was given another than {steps[-1].name} "
                    "left. Give each its own recorder and folder."
                )
            steps = [Step(INPUT, given)]  # an importer has tidied some fragments, and changed nothing
        elif given != steps[-1].snapshot:
            steps.append(Step(BETWEEN, given))
        steps += _steps_of(frame)
    return steps


def _steps_of(frame: _Frame) -> Iterator[Step]:
    """Yield the passes that a pipeline ran. A pass that only wraps another, or uses it on the side, is one step."""
    name, given = frame.began.name, frame.began.snapshot
    lineage = _lineage(frame)
    inner = [step for each in lineage for step in _steps_of(each)]
    if name not in _PIPELINES and len(inner) < 2:
        lineage, inner = [], []
    if lineage and lineage[0].began.snapshot != given:
        if name not in _PIPELINES and _ended(frame):  # what it left half done for them need not be sound
            inner = []
        else:
            yield Step(name, lineage[0].began.snapshot)
    yield from inner
    if inner and inner[-1].crash:
        return
    own = Step(name, frame.left or given)
    if not _ended(frame):
        yield replace(own, crash=frame.crash)
    elif name not in _PIPELINES or own.snapshot != (inner[-1].snapshot if inner else given):
        yield own


def _lineage(frame: _Frame) -> list[_Frame]:
    """List the inner passes that a pass's result came from, each having been given what the one before it left."""
    found: list[_Frame] = []
    wanted = frame.left
    for each in reversed(frame.inner):
        if wanted is None or each.left == wanted:
            found.append(each)
            wanted = each.began.snapshot
    return found[::-1] or _leading(frame)


def _leading(frame: _Frame) -> list[_Frame]:
    """List the passes that a pipeline began with, for one that went on to change their result by itself."""
    found, latest = [], frame.began.snapshot
    for each in frame.inner if frame.began.name in _PIPELINES else ():
        if each.began.snapshot == latest and each.left is not None:
            found.append(each)
            latest = each.left
    return found


def _ended(frame: _Frame) -> bool:
    return frame.left is not None
