"""A stale hit would be a false "passed". So each thing that a result depends on is changed, and must be a miss."""

import shutil
from dataclasses import dataclass, field, replace

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import tilegate
from tests.checks.test_faults import FITTING, subject
from tilegate.cache import Kind
from tilegate.checks.numerics import keeping, lineage, probes
from tilegate.driver import caching
from tilegate.faults import FAULTS
from tilegate.ir.rewrite import map_graphs, map_kernels, map_ops, rename, with_attrs, with_body
from tilegate.passes.tile import plan_tiles
from tilegate.plugins import Plugin
from tilegate.targets import builtin

TEXT = """
<ir_version: 9, opset_import: ["": 20]>
g (float[n, 300] x) => (float[n, 24] y) {
  m = MatMul(x, w)
  y = LeakyRelu<alpha=0.25>(m)
}
"""
EVERY = set(Kind)
OF_VALUES = {Kind.WITNESS, Kind.NOISE, Kind.CALLS, Kind.COMPARISONS, Kind.WHOLE_RUNS}


def normal(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def nudged(array, random):
    """Move one element by one bit."""
    array = array.copy()
    array.reshape(-1).view(np.uint32)[random.integers(array.size)] ^= 1
    return array


@dataclass(frozen=True)
class Case:
    text: str = TEXT
    weight: np.ndarray = field(default_factory=lambda: normal(0, 300, 24))
    x: np.ndarray = field(default_factory=lambda: normal(1, 20, 300))
    options: dict = field(default_factory=dict)

    def asking(self, **options):
        return replace(self, options=self.options | options)

    def model(self):
        model = onnx.parser.parse_model(self.text)
        model.graph.initializer.append(numpy_helper.from_array(self.weight, "w"))
        return model

    def check(self, graph=None, **more):
        options = {"target": "tiny", "probes": 0} | self.options | more
        return tilegate.check(graph or self.model(), [{"x": self.x}], **options).report


def findings_of(report):
    """All of a report but its times, and what it says of the cache."""
    return report.model_dump(exclude={"reused": True, "passes": {"__all__": {"seconds", "check_seconds"}}})


def kinds(report, count):
    return {Kind(kind) for kind, each in report.reused.items() if getattr(each, count)}


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    report = Case().check(cache=(folder := tmp_path_factory.mktemp("cache")))
    assert (report.verdict, kinds(report, "made"), kinds(report, "reused")) == ("passed", EVERY, set())
    return folder


@pytest.fixture
def cache(warmed, tmp_path):
    return shutil.copytree(warmed, tmp_path / "cache")


def test_the_same_check_reuses_everything_and_reports_the_same(cache):
    warm = Case().check(cache=cache)
    assert (kinds(warm, "reused"), kinds(warm, "made")) == (EVERY, set())
    assert findings_of(warm) == findings_of(Case().check())
    assert "1 of 1 whole runs" in warm.reuse_in_words


def tiny_but(**changes):
    return builtin("tiny").model_copy(update=changes)


# Each change, and the kinds of result that none may be reused after it.
CHANGES = {
    "a weight's last bit": (
        lambda c, random: replace(c, weight=nudged(c.weight, random)),
        {*OF_VALUES, Kind.SIZE_RUNS},
    ),
    "an input's last bit": (lambda c, random: replace(c, x=nudged(c.x, random)), OF_VALUES),
    "an input's size": (lambda c, random: replace(c, x=c.x[: random.integers(14, 20)]), {*OF_VALUES, Kind.PLANS}),
    "an attribute": (lambda c, _: replace(c, text=c.text.replace("0.25", "0.26")), EVERY),
    "an op": (lambda c, _: replace(c, text=c.text.replace("LeakyRelu", "Elu")), EVERY),
    "the target's flags": (lambda c, _: c.asking(target=tiny_but(flag_ids=7)), EVERY),
    "the target's cores": (lambda c, _: c.asking(target=tiny_but(cores=3)), EVERY),
    "the range": (lambda c, random: c.asking(ranges={"n": (1, int(random.integers(20, 99)))}), {Kind.PROOFS}),
    "the seed": (lambda c, random: c.asking(seed=int(random.integers(1, 99))), {Kind.SIZE_RUNS}),
    "the tolerance": (lambda c, _: c.asking(pass_tolerance=1e-3), {Kind.COMPARISONS, Kind.SIZE_RUNS}),
    "a precision": (lambda c, _: c.asking(precision={"tile": "float16"}), {Kind.SIZE_RUNS}),
    "the kernels": (lambda c, _: c.asking(opt_level=0), {Kind.WHOLE_RUNS, Kind.SIZE_RUNS}),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_a_miss_and_is_reported_as_without_a_cache(cache, name, seed):
    change, missed = CHANGES[name]
    case = change(Case(), np.random.default_rng(seed))
    report = case.check(cache=cache)
    assert report.verdict == "passed", report.summary
    assert missed <= kinds(report, "made") and not missed & kinds(report, "reused")
    assert findings_of(report) == findings_of(case.check())


@pytest.mark.parametrize(
    ("module", "name", "missed"),
    [
        (caching, "checker_identity", EVERY),
        (caching, "_processor", EVERY),
        (plan_tiles, "passes_identity", {Kind.PLANS}),
    ],
)
def test_other_code_or_another_processor_is_a_miss(cache, monkeypatch, module, name, missed):
    monkeypatch.setattr(module, name, lambda: "another")
    report = Case().check(cache=cache)
    assert (kinds(report, "made"), kinds(report, "reused")) == (missed, EVERY - missed)


def test_a_change_to_external_data_alone_is_a_miss(tmp_path):
    onnx.save(Case().model(), path := tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    Case().check(path, cache=tmp_path / "cache")
    (tmp_path / "weights").write_bytes(normal(2, 300, 24).tobytes())
    report = Case().check(path, cache=tmp_path / "cache")
    assert (report.verdict, kinds(report, "reused")) == ("passed", {Kind.PLANS, Kind.PROOFS})


def test_a_late_pass_that_goes_wrong_is_blamed_though_all_before_it_is_known(tmp_path):
    def checked(change):
        plugin = Plugin()

        @plugin.ir_pass("late", after="insert-sync")
        def late(module):
            return map_kernels(module, lambda kernel: with_body(kernel, map_ops(kernel.body, change)))

        return Case().check(plugins=[plugin], cache=tmp_path)

    def off_by_a_hair(op):
        return [with_attrs(op, value=0.25001) if op.kind == "fill" and op.attrs["value"] == 0.25 else op]

    assert checked(lambda op: [op]).verdict == "passed"
    for _ in range(2):  # nor is the failure itself ever kept
        report = checked(off_by_a_hair)
        assert (report.verdict, report.blame.pass_) == ("failed", "late")
        assert Kind.COMPARISONS in kinds(report, "reused")


@pytest.fixture
def keeping_every_call(monkeypatch):
    monkeypatch.setattr(lineage, "FEWEST_ELEMENTS", 0)


def faulty(**options):
    return tilegate.check(subject()[0], [subject()[1]], target="tiny", probes=1, **options).report


@pytest.mark.slow
def test_every_fault_is_reported_as_without_a_cache(tmp_path, keeping_every_call):
    assert faulty(cache=tmp_path).verdict == "passed"
    for name, fault in FAULTS.items():
        if (after := fault.passes[-1]) not in FITTING:
            spec = f"{name}@{after}"
            assert findings_of(faulty(inject=spec, cache=tmp_path)) == findings_of(faulty(inject=spec)), spec


@pytest.mark.parametrize("inject", [None, "accumulator-overwritten@tile"])
def test_two_cores_report_what_one_does(monkeypatch, keeping_every_call, inject):
    monkeypatch.setattr(probes, "WORK", 1)
    monkeypatch.setattr(plan_tiles, "MANY_SEARCHES", 1)
    assert findings_of(faulty(cores=2, inject=inject)) == findings_of(faulty(inject=inject))


@pytest.mark.parametrize("inject", [None, "accumulator-overwritten@tile"])
def test_values_that_are_spilled_or_made_again_are_the_same(monkeypatch, inject):
    case = Case(TEXT.replace("m = MatMul(x, w)", "a = Abs(w) b = Mul(a, w) c = Tanh(b) m = MatMul(x, c)"))
    held = case.check(inject=inject)
    for name in ("IN_MEMORY_BYTES", "SPILLED_BYTES", "FORGOTTEN_BYTES"):
        monkeypatch.setattr(keeping, name, 100)
    assert findings_of(case.check(inject=inject)) == findings_of(held)


def test_a_cache_that_cannot_be_written_costs_only_a_note(tmp_path):
    (tmp_path / "results-1.sqlite").mkdir()
    report = Case().check(cache=tmp_path)
    assert report.verdict == "passed" and "The cache could not be written" in report.notes[-1]


def with_late_pass(change):
    plugin = Plugin()
    plugin.ir_pass("late", after="double-buffer")(change)
    return Case().asking(plugins=[plugin])


def test_a_pass_that_does_nothing_costs_no_call(cache):
    report = with_late_pass(lambda module: module).check(cache=cache)
    assert report.verdict == "passed" and Kind.CALLS not in kinds(report, "made")
    assert report.size_runs == Case().check(cache=cache).size_runs


def test_a_pass_that_only_swaps_names_is_not_held_to_them():
    def swap(module):
        *_, one, other = module.main.types
        body = rename(module.main.body, lambda name: {one: other, other: one}.get(name, name))
        return map_graphs(module, lambda main: with_body(main, body))

    report = with_late_pass(swap).check()
    assert report.verdict == "passed", report.summary
