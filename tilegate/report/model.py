"""The report: the same fields from the command line, Python and HTTP."""

import math
from collections.abc import Iterable
from typing import Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

Verdict = Literal["passed", "failed", "rejected", "error"]
Status = Literal["passed", "failed", "not_run"]
Severity = Literal["error", "warning", "note"]
Phase = Literal["before", "during", "after"]

EXIT_CODES: dict[Verdict, int] = {"passed": 0, "failed": 1, "rejected": 2, "error": 3}


def percent(share: float) -> str:
    """Word a share. It is rounded down, so that "100%" means all."""
    return f"{math.floor(round(1000 * share, 9)) / 10:g}%"


class Record(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Mismatch(Record):
    """Where and how two tensors differ. Values are text, since JSON has no NaN and rounds large integers."""

    tensor: str
    input_set: int
    kind: Literal["values", "type"] = Field("values", description="With `type`, `got` and `want` are the two types.")
    count: int = Field(description="How many elements differ.")
    size: int
    index: list[int] = Field(description="The worst element.")
    got: str
    want: str
    bound: float | None = Field(None, description="How far the worst element was allowed to differ.")
    pattern: str | None = Field(None, description="What the differing elements have in common, if anything.")
    shape: list[int] = []
    heat: list[list[float]] = Field(
        [], description="The share that differs in each cell of a grid: the last axis across, and the others down."
    )


class Access(Record):
    """One instruction's part in a finding about the machine."""

    op: str
    function: str
    pipe: str
    core: int
    tier: str | None = None
    bytes: tuple[int, int] | None = Field(None, description="The first byte, and one past the last.")
    origin: list[str] = []


class Finding(Record):
    rule: str
    code: str
    severity: Severity = "error"
    phase: Phase = "after"
    message: str
    function: str | None = None
    op: str | None = Field(None, description="The op's kind and its number in the function's text form.")
    origin: list[str] = Field([], description="The submitted nodes that the op came from.")
    input_set: int | None = Field(None, description="The input set that shows it. Probes come after the others.")
    probe: str | None = Field(None, description="What is special about that input set, if it is a probe.")
    sizes: dict[str, int] = Field({}, description="If only some sizes show it: the smallest that were found to.")
    mismatch: Mismatch | None = None
    accesses: list[Access] = []
    log: str | None = Field(None, description="What the pass wrote to standard error, or its traceback.")


class Numerics(Record):
    status: Status = "not_run"
    max_abs_error: float | None = None
    method: str | None = Field(None, description="What was compared with what, or why nothing was.")


class Proofs(Record):
    """How claims about all sizes came out."""

    proved: int = 0
    refuted: int = 0
    unknown: int = Field(0, description="Neither proved nor a fault.")

    @property
    def in_words(self) -> str:
        return ", ".join(f"{count:,} {outcome}" for outcome, count in self if count)

    @classmethod
    def total(cls, parts: Iterable["Proofs"]) -> "Proofs":
        parts = list(parts)
        return cls(**{outcome: sum(getattr(each, outcome) for each in parts) for outcome in cls.model_fields})


class SizeRuns(Record):
    """The runs of single kernels, at the sizes where their own expressions change case."""

    runs: int = 0
    cases: int = 0
    not_run: int = Field(0, description="The cases that cost too much, or that could not be judged.")

    @property
    def in_words(self) -> str:
        return f"{self.runs:,} runs took {self.cases - self.not_run:,} of {self.cases:,} cases"


class Reuse(Record):
    """One kind of result that the cache keeps."""

    reused: int = Field(0, description="How many came from earlier checks.")
    made: int = Field(0, description="How many this check worked out, and found sound.")


class PassReport(Record):
    name: str
    status: Status = "not_run"
    changed: bool = False
    seconds: float = Field(0.0, description="In the pass itself.")
    check_seconds: float = Field(0.0, description="In the checkers around it.")
    ops: int | None = Field(None, description="Ops in the module after the pass.")
    numerics: Numerics = Field(default_factory=Numerics)
    claims: dict[str, Proofs] = Field({}, description="What was settled for all sizes after the pass, by subject.")
    findings: list[Finding] = []

    @property
    def proofs(self) -> Proofs:
        return Proofs.total(self.claims.values())


class Blame(Record):
    pass_: str | None = Field(alias="pass")
    rule: str | None = None
    device: str | None = None
    function: str | None = None
    op: str | None = None
    origin: list[str] = []


class HostOp(Record):
    node: str
    reason: str
    witness: str | None = Field(None, description="A second implementation that agreed with the host, if one did.")


class Placement(Record):
    npu_ops: int = 0
    host_ops: int = 0
    host: list[HostOp] = []


class KernelRun(Record):
    """All the calls of one kernel in one run."""

    name: str
    calls: int
    cycles: int
    bound: str = Field(description="The pipe that is busy longest, or `DDR` or `latency`.")
    busy_cycles: dict[str, int] = Field(description="By pipe, summed over cores.")
    stall_cycles: dict[str, int] = Field(description="Waiting for flags, by pipe, summed over cores.")
    origin: list[str] = Field(description="The nodes of its first call.")


class Run(Record):
    """The final program on one input set. Cycles are a model's estimate."""

    dims: dict[str, int] = {}
    cycles: int | None = None
    lower_bound_cycles: int | None = None
    work_bound_cycles: int | None = Field(None, description="A lower bound that counts the vector units' work too.")
    instructions: int = 0
    macs: int = 0
    macs_by_unit: dict[str, dict[str, int]] = Field({}, description="By unit, and then by the operands' types.")
    flags: int = 0
    barriers: int = 0
    peak_bytes: dict[str, int] = Field({}, description="By tier: of one core, or the whole of a shared one.")
    moved_bytes: dict[str, int] = {}
    arena_bytes: int = Field(0, description="DDR set aside for the tensors between kernels.")
    live_bytes: int = Field(0, description="The most of those tensors that is live at once.")
    busy_cycles: dict[str, int] = {}
    stall_cycles: dict[str, int] = {}
    kernels: list[KernelRun] = []


class TargetSummary(Record):
    name: str
    capacity_bytes: dict[str, int]
    off_chip: str = Field("DDR", description="The tier that holds inputs, outputs and weights.")


class DeviceRun(Record):
    """One input set on a device."""

    input_set: int
    seconds: float = Field(description="Measured on the device, without loading and transfers.")
    estimated_cycles: int | None = Field(None, description="The cycle model's figure for the target, not the device.")


class KernelFault(Record):
    """The first kernel call whose result differs from the model's, when every call is given the model's inputs.

    For a device that compiles the graph itself, it is the first layer that is wrong for the device's own operands.
    """

    function: str
    op: str = Field(description="The call, or a layer's main op, by its number in its function's text form.")
    origin: list[str] = []
    mismatch: Mismatch


class Refusal(Record):
    """A device's own compiler would not compile a sound graph. What it printed is in the device's log."""

    reason: str = ""
    crashed: bool = False
    input_set: int = Field(0, description="The first one for whose sizes it would not.")


class DeviceReport(Record):
    name: str
    status: Status = Field(description="`not_run` means that the device gave no answer to go by.")
    max_abs_error: float | None = None
    message: str | None = Field(None, description="What went wrong, or what qualifies a pass.")
    cause: Literal["broken", "flaky", "unsupported"] | None = Field(
        None, description="Why there is no answer. `unsupported` is the program's doing, so a retry cannot help."
    )
    identity: str | None = None
    toolchain: str | None = None
    build_seconds: float | None = None
    runs: list[DeviceRun] = []
    mismatch: Mismatch | None = Field(None, description="The first output that differs from the model's.")
    kernel: KernelFault | None = None
    fallback: list[str] = Field([], description="Nodes that an execution provider left to the CPU.")
    mac_share: float | None = Field(
        None, ge=0, le=1, description="The least share of an input set's MACs that it ran, if it may leave some."
    )
    precision: list[str] = Field([], description="The types that it declares, and was held to.")
    refusal: Refusal | None = None
    log: str = ""

    @property
    def in_words(self) -> str:
        """Its share of the work and its precision, as far as it has them."""
        share = [] if self.mac_share is None else [f"{percent(self.mac_share)} of the MACs on the device"]
        precision = [f"held to {' and '.join(self.precision)}"] if self.precision else []
        return "; ".join([*share, *precision])


class Unreached(Record):
    """A case of an op, of a dimension or of an input that no input set took."""

    subject: str = Field(description="The op's label, the dimension or the input.")
    function: str | None = None
    origin: list[str] = []
    case: str


class Coverage(Record):
    """How much of the graph's behaviour the input sets reached."""

    probes: list[str] = Field([], description="The input sets that were added, in order.")
    budget: int = Field(0, description="The most that could be added.")
    cases: int = 0
    reached: int = 0
    unreached: list[Unreached] = Field([], description="The first 200 of them.")


class Snapshot(Record):
    """The text form of the functions at fault, around the pass that was blamed."""

    name: str = Field(description="`Before<Pass>` or `After<Pass>`.")
    text: str


class Report(Record):
    schema_version: Literal[1] = 1
    verdict: Verdict
    summary: str
    blame: Blame | None = None
    out_of_memory: bool = Field(False, description="It was rejected for want of memory, so with more it may pass.")
    made_elsewhere: bool = Field(False, description="It was uploaded: the service ran none of its checks.")
    passes: list[PassReport] = []
    placement: Placement = Field(default_factory=Placement)
    programs: int = 0
    runs: list[Run] = []
    target: TargetSummary | None = None
    devices: list[DeviceReport] = []
    seed: int | None = None
    witness: str | None = Field(None, description="What the outputs were compared with.")
    tolerances: dict[str, float] = Field(
        {}, description="For each float output, the `t` that was given, or else its typical bound in the same terms."
    )
    coverage: Coverage | None = None
    proofs: Proofs = Field(default_factory=Proofs, description="Of the last form of each program with dynamic sizes.")
    size_runs: SizeRuns | None = None
    notes: list[str] = Field([], description="What was specialised, loosened or left unchecked.")
    snapshots: list[Snapshot] = []
    reused: dict[str, Reuse] = Field({}, description="By kind of result, if the check had a cache.")

    @property
    def reuse_in_words(self) -> str:
        """What came from the cache. It is empty if nothing did."""
        found = ((kind, each) for kind, each in self.reused.items() if each.reused)
        return ", ".join(f"{each.reused:,} of {each.reused + each.made:,} {kind}" for kind, each in found)


class Progress(Protocol):
    """Told of each pass as a check goes. The final report has the last word on every row."""

    def started(self, name: str) -> None: ...

    def finished(self, row: PassReport) -> None: ...
