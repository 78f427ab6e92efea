"""The one checking engine. Whoever runs the passes pushes each of them here, and the session judges what it left."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from tilegate.adapters.formats import Recorded
from tilegate.cache import NO_CACHE, Cache
from tilegate.checks.interface import changes_of_interface
from tilegate.checks.numerics.assessment import Assessment, assess, rehearse_final_runs
from tilegate.checks.numerics.input_sets import InputSet, InputSets
from tilegate.checks.numerics.policy import Policy
from tilegate.checks.numerics.validator import Validator
from tilegate.checks.pass_faults import PASS_MEMORY, PassFault, finding_for, nondeterminism
from tilegate.checks.placement import forbidden_host_ops
from tilegate.checks.proofs.every_size import EverySize
from tilegate.checks.recorder import Recorder, Row
from tilegate.checks.registry import errors
from tilegate.checks.snapshot import Snapshot
from tilegate.checks.verifier import Verifier, is_repairable, only_repairable
from tilegate.driver.config import Config
from tilegate.errors import Rejected
from tilegate.ir import Module
from tilegate.pipeline import Context, Halt, Instrument, Pass, StandIn
from tilegate.report import Finding, Numerics, Progress
from tilegate.report.model import Proofs, SizeRuns

NOTHING_YET = Module({})


class _PassOutOfMemory(MemoryError):
    """The latest pass is to blame for running out of memory."""


class Session:
    """Applies the rules, compares values and runs the sanitizers after each pass, and records the blame.

    Without `checks` it only fires the instruments, and holds a submitted module to the rules, which passes rely on.
    """

    def __init__(
        self,
        config: Config,
        input_sets: InputSets,
        instruments: Sequence[Instrument] = (),
        progress: Progress | None = None,
        checks: bool = True,
        cache: Cache = NO_CACHE,
    ) -> None:
        self.config = config
        self.options = config.options
        self.input_sets = input_sets
        self.checks = checks
        instruments = [*instruments, *config.registry.instruments()]
        self.context = Context(config.target, self.options.opt_level, instruments, self.options.optimise)
        self.context.cache = cache
        self.recorder, self.policy = Recorder(progress), Policy(self.options)
        self.verifier = Verifier(self.context, self.options.check_types, config.registry.rules)
        self.assessments: list[Assessment] = []
        self.proofs: list[Proofs] = []  # of each program that has dynamic sizes
        self.size_runs: list[SizeRuns] = []
        self.module = NOTHING_YET  # the latest snapshot, as instruments are shown it
        self.is_halted = False
        self.programs = 0  # how many times the graph has been compiled
        self._latest: Snapshot | None = None
        self._validator: Validator | None = None
        self._every_size: EverySize | None = None
        self._awaits_repair = False  # the submitted module has only faults that a later pass mends, and cannot run yet

    @property
    def has_ended(self) -> bool:
        return self.is_halted or self.recorder.has_failed

    @property
    def waiting(self) -> list[InputSet]:
        """The input sets that no program has served yet."""
        served = {index for each in self.assessments if each.is_program for index in each.input_sets}
        return [each for each in self.input_sets.all if not each.probe and each.index not in served]

    @contextmanager
    def leg(self, names: Sequence[str], is_program: bool = False, is_repeat: bool = False) -> Iterator[None]:
        """Bracket passes that follow one first snapshot. The checks that were put off are made as the block ends."""
        self.recorder.plan(names, is_repeat)
        if is_program:
            self.programs += 1
        self.module, self._latest = NOTHING_YET, None
        self.context.begin(self.module)
        try:
            yield
            self._conclude()
        except _PassOutOfMemory:
            message = "The pass, or the checks around it, ran out of memory."
            self.recorder.add(self.recorder.rows[-1], [PASS_MEMORY.finding(message, phase="during")])
        finally:
            if self._every_size is not None and self._every_size.proofs.in_words:
                self.proofs.append(self._every_size.proofs)
                self.size_runs.append(self._every_size.size_runs)
            self._validator = self._every_size = None  # the kept values are large
            self.context.end()

    def observe(
        self, step: Pass, snapshot: Snapshot | Callable[[], Snapshot], is_built_in: bool = False, is_input: bool = False
    ) -> None:
        """Judge what a pass left. Given a function, run that as the pass, between the instruments' hooks.

        If `is_input`, the pass only reads what the user submitted, so what is wrong with that is no fault of its own.
        """
        if self.has_ended or not self.context.admits(step, self.module):
            return
        produce = snapshot if callable(snapshot) else lambda: snapshot
        with self.recorder.row(step, self._latest, is_built_in) as row, _blaming_memory(row):
            row.is_as_submitted = is_input or self._awaits_repair
            self._verify_before(row)
            if not self.recorder.has_failed:
                self._run(row, produce)
            if row.snapshot is not None:
                self._judge(row, produce)

    def _run(self, row: Row, produce: Callable[[], Snapshot]) -> None:
        raised: list[Exception] = []

        def work() -> Module:
            started = time.perf_counter()
            try:
                row.snapshot = snapshot = produce()
            except Exception as error:
                raised.append(error)
                raise
            finally:
                row.report.seconds = time.perf_counter() - started
            self.module = snapshot.module or StandIn(text=snapshot.text, key=snapshot.digest)
            return self.module

        try:
            self.context.instrumented(row.step, self.module, work)
        except Halt:
            self.is_halted = True
        except Exception as error:
            if error not in raised or not _is_the_passes_own(error, row.step):
                raise
        if raised and _is_the_passes_own(raised[0], row.step):
            self.recorder.add(row, [finding_for(raised[0])])

    def _judge(self, row: Row, produce: Callable[[], Snapshot]) -> None:
        snapshot = row.left
        row.given, self._latest = snapshot.predecessor(self._latest), snapshot
        row.report.ops = snapshot.op_count
        is_import = row.given is None and snapshot.module is not None
        row.report.changed = is_import or (row.given is not None and row.given.digest != snapshot.digest)
        if self.options.twice and snapshot.module is not None and (again := produce().module) is not None:
            self.recorder.add(row, nondeterminism(snapshot.module, again))
        if self._checks(row) or (row.is_as_submitted and not self.checks):
            self._apply_rules(row)
        if self.options.forbid_host and snapshot.module is not None:
            self.recorder.add(row, forbidden_host_ops(snapshot.module), blames_input=row.given is None)
        is_well_formed = not self.recorder.has_failed and not self._awaits_repair
        if self.checks:
            self._compare_values(row)
        if self._checks(row) and is_well_formed:
            self._follow_further(row)

    def _checks(self, row: Row) -> bool:
        return self.checks and row.step.name not in self.options.unchecked

    def _verify_before(self, row: Row) -> None:
        """Apply the rules to a pass's input. What they find is the work of the last unchecked pass to change it."""
        module = row.given.module if row.given else None
        if module is None or not self._checks(row) or not self.options.check_before or row.step.repairs:
            return
        if findings := errors(self.verifier.findings(module)):
            changers = (each.step.name for each in self.recorder.rows[-2:0:-1] if each.report.changed)
            culprit = next(changers, None)
            findings = [finding.model_copy(update={"phase": "before"}) for finding in findings]
            self.recorder.add(row, findings, blames_input=culprit is None, culprit=culprit)

    def _apply_rules(self, row: Row) -> None:
        findings, module = self._findings(row), row.left.module
        may_be_repaired = row.is_as_submitted and module is not None and not module.has("normalized")
        self._awaits_repair = may_be_repaired and only_repairable(findings)
        if may_be_repaired:
            findings = [finding for finding in findings if not is_repairable(finding)]
        row.is_verified = True
        self.recorder.add(row, findings, blames_input=row.is_as_submitted)
        self.recorder.passed(row)

    def _findings(self, row: Row) -> list[Finding]:
        snapshot, given = row.left, row.given
        findings = snapshot.verify(given)
        if snapshot.module is not None:
            findings += self.verifier.findings(snapshot.module, row.step.replaces or row.step.name)
        if row.is_built_in or given is None or errors(findings) or self._awaits_repair:
            return findings
        before, after = given.interface, snapshot.interface
        return findings + (changes_of_interface(before, after) if before and after else [])

    def _compare_values(self, row: Row) -> None:
        validator = self._validator
        if self.recorder.has_failed or self._awaits_repair:
            row.report.numerics = Numerics(method="it is not well formed")
        elif row.left.interface is None:
            self._compare_alone(row)
        elif validator is None and self._checks(row):
            self._start(row)
        elif validator is None:
            row.report.numerics = Numerics(method="the pass was left unchecked")
        elif not self._checks(row):
            validator.skip(row, "the pass was left unchecked")
        elif self.options.numerics == "end-to-end":
            validator.skip(row, "only the final outputs are compared")
        else:
            with self._excusing_ill_types(row):
                validator.follow(row)

    def _follow_further(self, row: Row) -> None:
        """Go on to all sizes, and then to the probes, whose sizes would say less of a fault than the smallest do."""
        if self._validator is None or self._every_size is None or self.recorder.failed_row not in (None, row):
            return
        with self._excusing_ill_types(row):
            self._every_size.follow(row)
            self._validator.probe()

    def _start(self, row: Row) -> None:
        """Begin with the first snapshot that can run, on the input sets that it can serve."""
        snapshot = row.left
        self.input_sets.primary(snapshot.signature, snapshot.module_for)
        self._validator = self._new_validator(row, self.input_sets)
        self._every_size = EverySize(self._validator)
        with self._excusing_ill_types(row):
            self._validator.start(self._servable(row))

    def _servable(self, row: Row) -> list[InputSet]:
        """Select the waiting sets that a module takes. An import may leave some to another program."""
        if row.left.module is None:
            return self.waiting
        served, refusals = [], []
        for input_set in self.waiting:
            try:
                row.left.imported(input_set.restricted_to(row.left.submitted_signature))
                served.append(input_set)
            except Rejected as reason:
                refusals.append(reason)
        if refusals and (row.is_as_submitted or not served):
            raise refusals[0]
        return served

    def _compare_alone(self, row: Row) -> None:
        """Compare a snapshot that has no fixed inputs with its predecessor, on inputs made for just these two."""
        if row.given is None:
            row.report.numerics = Numerics(method="there is no earlier snapshot of it")
            return
        input_sets, given = InputSets((), (), self.options), row.given
        try:
            sets = input_sets.primary(given.signature, given.module_for)
            row.left.module_for(sets[0].inputs)
            if given.signature != row.left.signature:
                raise Rejected("Its inputs or outputs are not those that it had.")
        except Rejected as reason:
            row.report.numerics = Numerics(method=str(reason))
            return
        self._validator = self._new_validator(Row.standing_for(given), input_sets)
        self._validator.start(sets)
        self._validator.follow(row)
        self._conclude()

    def _new_validator(self, first: Row, input_sets: InputSets) -> Validator:
        earlier = [row.step for row in self.recorder.rows]
        tolerance = self.policy.for_outputs(earlier)
        return Validator(first, input_sets, self.recorder, self.context, self.policy, tolerance, self._findings)

    def _conclude(self) -> None:
        if (validator := self._validator) is not None and validator.tracks:
            with self._excusing_ill_types(validator.rows[-1]):
                is_shared = self._may_work_ahead(validator)
                with self.context.cache.ahead(partial(self._conclude_backwards, validator), is_shared):
                    if is_shared:
                        validator.choose_probes()  # on one core too, so that the report is the same
                    if is_shared and self.context.cache.has_two_cores:
                        validator.rehearse_probes()
                    validator.catch_up(with_probes=False)
                    if self._every_size is not None:
                        self._every_size.conclude()
                    validator.catch_up()
                    self.assessments.append(assess(validator))
            self._validator = None

    def _conclude_backwards(self, validator: Validator) -> None:
        """Do on a second core what the first comes to last. Probes that are yet to be chosen are the first's alone."""
        rehearse_final_runs(validator)
        if self._every_size is not None:
            self._every_size.conclude()
        validator.catch_up(with_probes=False)
        validator.rehearse_probes(backwards=True)

    def _may_work_ahead(self, validator: Validator) -> bool:
        """Tell whether the end is worth a second process. Another compiler's runtimes cannot be shared with one."""
        return not self.recorder.has_failed and validator.rows[0].left.module is not None and validator.is_costly

    @contextmanager
    def _excusing_ill_types(self, row: Row) -> Iterator[None]:
        """Blame the module if the simulator raises, and the type checks, which are off, would have refused it."""
        try:
            yield
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError):
            if row.left.module is None or not (findings := self.verifier.unchecked_type_errors(row.left.module)):
                raise
            self.recorder.add(row, findings, blames_input=row.is_as_submitted)


@contextmanager
def _blaming_memory(row: Row) -> Iterator[None]:
    """Lay a lack of memory to a pass that asked for too much, or to an external one whose result is too large.

    While a graph is first read and run, and in the checks of our own passes, it is the graph that does not fit.
    """
    is_first = row.given is None
    try:
        yield
    except MemoryError as error:
        if is_first or (row.is_built_in and row.snapshot is not None):
            raise
        raise _PassOutOfMemory from error


def _is_the_passes_own(error: Exception, step: Pass) -> bool:
    """Tell a pass's fault from bad input, and from a fault of ours in reading what a pass has left."""
    if isinstance(step, Recorded):
        return isinstance(error, PassFault)
    return not isinstance(error, Rejected | MemoryError | Halt)
