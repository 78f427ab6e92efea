"""The stored records. Each is a JSON array of its fields, so any change to one needs a new `VERSION`."""

from typing import Literal, NamedTuple

VERSION = 1
FILE = "details.zip"
HEADER = ""  # stands for the lines before a module's first function


class Stage(NamedTuple):
    """What one pass left. A text that several passes leave is stored once, and named by its number."""

    name: str
    earlier: int | None
    functions: dict[str, int]


class Block(NamedTuple):
    """A buffer. Times are the numbers of ops in the function's text form."""

    name: str
    type: str
    start: int
    end: int
    born: int
    dies: int
    blamed: bool


class MemoryMap(NamedTuple):
    """Where one function's buffers lie, by tier."""

    ops: int
    loops: list[tuple[int, int]]
    tiers: dict[str, list[Block]]
    left_out: int


class Footprint(NamedTuple):
    """One function's peak use of each tier. The one at position K speaks of the memory map K."""

    function: str
    is_kernel: bool
    peaks: dict[str, int]
    blamed: bool


class Task(NamedTuple):
    """What the slices of one op have in common."""

    kind: Literal["compute", "copy", "stall"]
    what: str
    function: str
    op: str


class Slice(NamedTuple):
    """One instruction's time on its lane."""

    lane: int
    task: int
    start: float
    end: float


class Race(NamedTuple):
    """Two accesses that nothing orders."""

    rule: str
    message: str
    first: Slice
    second: Slice


class Schedule(NamedTuple):
    """Instructions on their lanes. Times are cycles since the run began."""

    title: str
    start: float
    end: float
    lanes: list[tuple[list[int], str]]  # cores that keep step, and a pipe
    tasks: list[Task]
    slices: list[Slice]
    races: list[Race]
    left_out: int


class Kernel(NamedTuple):
    """What one kernel cost, over all of its calls."""

    name: str
    calls: int
    cycles: int
    busy: float  # summed over cores and pipes
    stalled: float
    bound: str | None
    origin: list[str]
    schedule: int | None


class Timeline(NamedTuple):
    """Where the time went in one run."""

    input_set: int
    cycles: int
    clock_mhz: float
    kernels: list[Kernel]  # the costliest first
    calls: list[tuple[int, int, int]]  # a kernel's position, a start and an end
    load: dict[str, list[tuple[float, float]]]  # by pipe, the share of cores busy and stalled in equal spans of time
    whole: int | None  # the schedule of the whole run, if that is short
    race: int | None  # the schedule that shows a race


class RuleText(NamedTuple):
    description: str
    remedy: str


class Index(NamedTuple):
    """The archive's table of contents."""

    stages: list[Stage]
    rules: dict[str, RuleText]  # those that the findings name
    footprints: list[Footprint]
    timeline: Timeline | None
    gaps: dict[str, str]  # what is missing from `ir`, `memory` or `timeline`, and why
