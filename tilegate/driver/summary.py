"""Words a verdict as one sentence. It claims no more than was shown."""

from collections.abc import Iterator, Sequence

from tilegate.checks.numerics.assessment import Assessment
from tilegate.checks.numerics.differential import ROUNDINGS_FLIPPED
from tilegate.checks.numerics.warnings import ALL_NOISE
from tilegate.checks.pass_faults import PASS_RAISED
from tilegate.checks.recorder import INPUT
from tilegate.checks.sanitizers.races import PIPE_RACE
from tilegate.driver.record import Record
from tilegate.driver.request import Request
from tilegate.errors import Rejected
from tilegate.frontends.reading import form_of
from tilegate.ir import Module
from tilegate.ir.dims import Range, is_a_range, ranges_of
from tilegate.report import Blame, Finding, Report
from tilegate.targets import Target, Vector

SHOWN_NODES = 3


def accusation(blame: Blame, cause: Finding) -> str:
    who = "The input" if blame.pass_ == INPUT else f"The pass {blame.pass_}"
    nodes = f", from {_some(cause.origin)}" if cause.origin else ""
    probe = f", on a probe with {cause.probe}" if cause.probe and not cause.sizes else ""
    return f"{who} breaks {cause.rule}: {cause.message.rstrip('.')}{nodes}{probe}."


def acquittal(report: Report, record: Record, assessments: Sequence[Assessment]) -> str:
    programs = [each for each in assessments if each.is_program]
    claim = _of_programs(report, record, programs) if programs else _of_snapshots(report, record, assessments)
    return "; ".join([claim, *_of_other_sizes(report, record), *_caveats(report, record, assessments)]) + "."


def idle(request: Request) -> list[str]:
    """Say of each thing that the caller brought, and that had no place, that it did not run."""
    if request.graph is None:
        return []
    config = request.config
    form = _form(request.graph) if config.onnx_passes else "ONNX"
    unused = config.onnx_passes if form != "ONNX" else []
    notes = (f"The pass {step.name} did not run: it works on ONNX, and this graph is {form}." for step in unused)
    return [*config.registry.idle(config.pipeline, config.passes), *notes]


def _form(graph: object) -> str:
    try:
        return form_of(graph)
    except Rejected:
        return "ONNX"


def _of_programs(report: Report, record: Record, programs: Sequence[Assessment]) -> str:
    count = sum(row.status == "passed" for row in report.passes)
    if not any(each.says_something for each in programs):
        return f"{count} passes left well-formed graphs, but every output is empty, zero or NaN, which shows little"
    sets = [index for each in programs for index in each.input_sets]
    claim = f"{count} passes are sound on {_input_sets(len(sets), report)}"
    outputs = record.programs[0].module.output_names
    agreed: dict[str, dict[int, set[str]]] = {}
    for witness, by_set in (item for each in programs for item in each.witnessed.items()):
        agreed.setdefault(witness, {}).update(by_set)
    if not agreed:
        return f"{claim}, but no independent witness could check the outputs"
    matches = [_match(witness, by_set, outputs, sets) for witness, by_set in agreed.items()]
    unseen = [name for name in outputs if any(all(name not in by.get(k, ()) for by in agreed.values()) for k in sets)]
    return f"{claim}, and {' and '.join(matches)}" + (
        f"; {_some(unseen)} went partly or wholly unwitnessed" if unseen else ""
    )


def _match(witness: str, by_set: dict[int, set[str]], outputs: Sequence[str], sets: Sequence[int]) -> str:
    """Name a witness for just the outputs and the input sets that it agreed with."""
    names = [name for name in outputs if all(name in each for each in by_set.values())]
    what = (
        "the outputs match"
        if len(names) == len(outputs)
        else f"{_some(names) or 'some output'} match{'es' * (len(names) < 2)}"
    )
    where = (
        "" if len(by_set) == len(sets) else f" on input set{'s' * (len(by_set) > 1)} {_some(list(map(str, by_set)))}"
    )
    return f"{what} {witness}{where}"


def _of_snapshots(report: Report, record: Record, assessments: Sequence[Assessment]) -> str:
    later = report.passes[1:]
    claim = f"{len(report.passes)} snapshots are well formed" if later else "The one snapshot is well formed"
    unrun = sum(row.numerics.status != "passed" for row in later)
    if unrun == len(later):
        return f"{claim}; no values could be compared"
    if not any(each.says_something for each in assessments):
        return f"{claim}, but every output is empty, zero or NaN, which shows little"
    count = sum(each.probe is None for each in record.input_sets)
    sets = f" on {_input_sets(count, report)}" if count else ""
    return f"{claim}, and the outputs stay the same{sets}" + (
        f"; the values of {unrun} could not be compared" if unrun else ""
    )


def _of_other_sizes(report: Report, record: Record) -> Iterator[str]:
    last = next((row for row in reversed(report.passes) if row.changed), None)
    if unknown := report.proofs.unknown:
        topics = [topic for topic, proofs in (last.claims if last else {}).items() if proofs.unknown]
        about = f" ({_some([topic[0].lower() + topic[1:] for topic in topics])})" if topics else ""
        yield f"{unknown:,} of the claims about other sizes {'is' if unknown == 1 else 'are'} unknown{about}"
    elif report.proofs.proved and last and last.claims:
        module = record.programs[0].module
        what = "accesses and synchronisation" if module.has("synchronized") else "accesses"
        yield f"its {what} are proved for every {_sizes_taken([each.module for each in record.programs])}"
    if report.size_runs and (left := report.size_runs.not_run):
        yield f"values were not run for {left:,} of {report.size_runs.cases:,} cases of size"


def _sizes_taken(modules: Sequence[Module]) -> str:
    """Name the dimensions, with their ranges where those are all that the guards say."""
    labels = list(dict.fromkeys(dim.label for module in modules for dim in module.dims))
    names = " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
    module, ranges = modules[0], ranges_of(modules[0])
    if modules[1:] or not all(map(is_a_range, module.guards)):
        return f"{names} that the guards allow"
    limits = [f"{dim.label}={ranges[dim.name]}" for dim in module.dims if ranges[dim.name] != Range()]
    return f"{names}, within {' and '.join(limits)}" if limits else names


def _caveats(report: Report, record: Record, assessments: Sequence[Assessment]) -> Iterator[str]:
    options, warned = record.request.config.options, {f.rule for row in report.passes for f in row.findings}
    if record.programs and not record.programs[0].module.has("synchronized"):
        yield "the pipeline stopped short of a machine program"
    for note in idle(record.request):
        yield "t" + note.removeprefix("T").partition(":")[0]
    for name, precision in {name: each for found in assessments for name, each in found.precisions.items()}.items():
        yield f"that is but for the {precision} rounding that {name} declares"
    if record.request.snapshots and (caveat := record.request.snapshots[0].format.caveat):
        yield caveat
    if random := list(dict.fromkeys(name for each in assessments for name in each.random)):
        yield f"that is but for {_some(random)}, which cannot be compared, being random"
    if options.unchecked:
        yield f"{', '.join(options.unchecked)} went unchecked"
    if not options.check_types:
        yield "types went unchecked"
    if options.numerics == "end-to-end":
        yield "values were compared only end to end"
    elif record.programs:
        later = [row for row in report.passes[1:] if row.status == "passed" and row.changed and row.name != "import"]
        if unrun := [
            row.name
            for row in later
            if row.numerics.status == "not_run" and row.numerics.method != "it is not well formed"
        ]:
            yield f"the values after {_some(unrun)} could not be compared"
    if ROUNDINGS_FLIPPED.name in warned:
        yield "they match only once flipped roundings are allowed for"
    if ALL_NOISE.name in warned:
        yield "an output is all rounding noise, so it was judged by its layers"
    if PIPE_RACE.name in warned:
        yield "races could not be ruled out in every block"
    if PASS_RAISED.name in warned:
        yield "a pass left no snapshot, so it may have failed"
    if hosted := report.placement.host:
        unwitnessed = sum(each.witness is None for each in hosted)
        yield f"{len(hosted)} of the graph's ops ran on the host" + (
            f", {unwitnessed} unwitnessed" if unwitnessed else ""
        )
    yield from _idle_cubes(report, record.request.config.target)
    if report.coverage and (left := report.coverage.cases - report.coverage.reached):
        yield f"no input reached {left:,} of {report.coverage.cases:,} cases"


def _idle_cubes(report: Report, target: Target) -> Iterator[str]:
    """Point out the multiplies that a vector unit did, on a target that has a cube for them in other types."""
    if not report.runs or not target.cubes:
        return
    run = report.runs[0]
    for name, by_type in run.macs_by_unit.items():
        if isinstance(target.all_units[name], Vector) and (share := sum(by_type.values()) / run.macs) >= 0.01:
            yield f"{share:.0%} of its MACs ran on the {name} unit, since no cube takes {' or '.join(by_type)}"


def _input_sets(count: int, report: Report) -> str:
    probes = len(report.coverage.probes) if report.coverage else 0
    return f"{count} input set{'s' * (count != 1)}" + (f" and {probes} probe{'s' * (probes != 1)}" if probes else "")


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:SHOWN_NODES]) + (f" and {len(names) - SHOWN_NODES} more" if names[SHOWN_NODES:] else "")
