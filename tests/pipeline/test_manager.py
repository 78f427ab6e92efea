"""The pass manager and its hooks."""

from dataclasses import dataclass, replace

import pytest

from tests.support.programs import FUSED, edited
from tilegate.errors import Rejected
from tilegate.pipeline import Context, Halt, Instrument, Pass, PassSequence, Snapshots, Timing, use_def
from tilegate.targets import builtin


@dataclass
class Step(Pass):
    name: str
    action: object = None
    level: int = 0
    requires: tuple = ()
    provides: str | None = None

    def run(self, module, context):
        return self.action(module, context) if self.action else module


def analyse_all(module, context):
    for function in module.functions.values():
        context.analyse(use_def, function)
    return module


def change_the_kernel(module, context):
    return replace(module, functions={**module.functions, "k": edited(FUSED, "neg", "abs").functions["k"]})


@dataclass
class Diary(Instrument):
    name: str
    lines: list

    def before_pipeline(self, module, context):
        self.lines.append(f"{self.name}: begin")

    def after_pipeline(self, module, context):
        self.lines.append(f"{self.name}: end")

    def before_pass(self, step, module, context):
        self.lines.append(f"{self.name}: before {'/'.join([*context.path[1:], step.name])}")

    def after_pass(self, step, before, after, context):
        self.lines.append(f"{self.name}: after {step.name}")

    def pass_raised(self, step, module, error, context):
        self.lines.append(f"{self.name}: {step.name} raised {type(error).__name__}")

    def before_analysis(self, name, function, context):
        self.lines.append(f"{self.name}: before {name} of {function.name}")

    def after_analysis(self, name, function, result, context):
        self.lines.append(f"{self.name}: after {name} of {function.name}")


def run(steps, *instruments, opt_level=1):
    return Context(builtin("tiny"), opt_level, instruments).run(PassSequence("all", tuple(steps)), edited(FUSED))


def diary(steps, *others, **options):
    lines = []
    run(steps, Diary("a", lines), *others, **options)
    return [line.removeprefix("a: ") for line in lines[1:-1]]


def test_before_hooks_run_in_order_and_after_hooks_in_reverse():
    lines = []
    step = Step("p", lambda module, context: context.analyse(use_def, module.main) and module)
    run([PassSequence("inner", (step,))], Diary("a", lines), Diary("b", lines))
    befores, afters = ["begin", "before inner/p", "before use-def of main"], ["after use-def of main", "after p", "end"]
    expected = [f"{who}: {what}" for what in befores for who in "ab"]
    assert lines == expected + [f"{who}: {what}" for what in afters for who in "ba"]


def test_an_analysis_is_computed_again_only_for_a_function_that_changed():
    steps = [Step("p", analyse_all), Step("q", analyse_all), Step("r", change_the_kernel), Step("s", analyse_all)]
    computed = [line.split()[-1] for line in diary(steps) if line.startswith("before use-def")]
    assert computed == ["main", "k", "k"]


def test_an_instrument_can_skip_a_pass_and_so_can_the_level():
    class NotQ(Instrument):
        def should_run(self, step, module, context):
            return step.name != "q"

    steps = [Step("p"), Step("q", lambda *_: 1 / 0), Step("r", lambda *_: 1 / 0, level=1)]
    assert diary(steps, NotQ(), opt_level=0) == ["before p", "after p"]


@pytest.mark.parametrize(("action", "error"), [(lambda *_: 1 / 0, ZeroDivisionError), (lambda *_: None, TypeError)])
def test_every_instrument_hears_of_a_pass_that_raises(action, error):
    lines = []
    with pytest.raises(error):
        run([Step("p", action), Step("q")], Diary("a", lines), Diary("b", lines))
    assert lines[4:] == [f"b: p raised {error.__name__}", f"a: p raised {error.__name__}", "b: end", "a: end"]


def test_a_halt_ends_the_pipeline_once_every_instrument_has_heard():
    class Stop(Instrument):
        def after_pass(self, step, before, after, context):
            raise Halt

    assert diary([Step("p"), Step("q")], Stop()) == ["before p", "after p"]


def test_a_pass_needs_what_an_earlier_one_provides():
    giver, taker = Step("p", provides="sorted"), Step("q", requires=("sorted",))
    assert run([giver, taker]).has("sorted")
    with pytest.raises(Rejected, match="q needs a module that is sorted"):
        run([taker, giver])


def test_snapshots_and_timing(tmp_path):
    steps, timing = [Step("idle", analyse_all), Step("my-pass", change_the_kernel)], Timing()
    run(steps, Snapshots(tmp_path / "a"), Snapshots(tmp_path / "b", before=["all"], on_change=True), timing)
    written = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.txt"))
    assert written == ["a/00-AfterIdle.txt", "a/01-AfterMyPass.txt", "b/01-BeforeMyPass.txt"]
    assert "abs(" in (tmp_path / written[1]).read_text() and "neg(" in (tmp_path / written[2]).read_text()
    assert (list(timing.passes), list(timing.analyses)) == (["idle", "my-pass"], ["use-def"])
