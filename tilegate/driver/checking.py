"""Carries out a request. Each kind only says which passes there are, and pushes them to the session in turn."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import takewhile
from pathlib import Path

from tilegate.adapters.external import OnnxPass
from tilegate.adapters.formats import Recorded
from tilegate.adapters.native import NATIVE
from tilegate.adapters.onnx import OnnxSnapshot
from tilegate.checks.numerics.input_sets import InputSets
from tilegate.checks.pass_faults import PASS_GARBAGE, PassFault
from tilegate.checks.recorder import INPUT
from tilegate.checks.snapshot import ModuleSnapshot
from tilegate.driver.compilation import compile_programs, require_passes
from tilegate.driver.request import Request
from tilegate.driver.session import Session
from tilegate.errors import Rejected
from tilegate.frontends import read_graph
from tilegate.frontends.inputs import Signature, read_inputs
from tilegate.frontends.native import NativeSource
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.structure import TopologyError
from tilegate.frontends.reading import onnx_file
from tilegate.frontends.source import Arrays
from tilegate.frontends.tflite.source import TfliteSource
from tilegate.ir import Dim, Module
from tilegate.ir.dims import by_name
from tilegate.pipeline import Pass, PassSequence
from tilegate.plugins.pipelines import IMPORT
from tilegate.runtimes.host import run_on_host


class Input(Pass):
    """Reads the submitted model, for the passes that come before `import`."""

    name = INPUT


def carry_out(session: Session, request: Request, until: str | None = None) -> None:
    if request.graph is None:
        with closing(request.snapshots[0].format):
            _trace(session, request)
    else:
        _check(session, request, until)
    if request.if_sound and not session.recorder.has_failed:
        raise Rejected(request.if_sound)


def compile_unchecked(
    request: Request, until: str | None = None, wants_inputs: bool = False
) -> tuple[Module, list[Arrays]]:
    """Run the passes with no checker around them. Return the module and, if wanted, input sets that it takes."""
    input_sets = InputSets(request.inputs, (), request.config.options)
    session = Session(request.config, input_sets, checks=False)
    carry_out(session, request, until)
    if (row := session.recorder.failed_row) is not None and session.recorder.cause is not None:
        raise Rejected(f"{row.step.name}: {session.recorder.cause.message}")
    snapshot = ModuleSnapshot(session.module)
    sets = input_sets.primary(snapshot.signature, snapshot.module_for) if wants_inputs else []
    return session.module, [each.taken_by(snapshot) for each in sets]


def _check(session: Session, request: Request, until: str | None) -> None:
    config, graph, options = request.config, request.graph, request.config.options
    levels = {IMPORT: 0} | {step.name: step.level for step in config.ir_passes.leaves()}
    require_passes(levels, [*options.unchecked, *filter(None, [until])], options.opt_level)
    require_passes({step.name: 0 for step in config.onnx_passes} | levels, list(options.precision), options.opt_level)
    if config.onnx_passes and (file := onnx_file(graph)) is not None:
        graph = _rewrite(session, request, file)
    if session.has_ended:
        return
    try:
        source = read_graph(graph, run_on_host)
    except TopologyError:
        if not session.checks or (file := onnx_file(graph)) is None:
            raise
        with session.leg([INPUT, *levels]):
            session.observe(Input(), partial(OnnxSnapshot, file.given), is_input=True)
        return
    if isinstance(source, TfliteSource) and config.target.shared_on_chip:
        source.close(_sizes_left_as_stated(request, source.signature))
    compile_programs(session, source, config.ir_passes, until=until)


def _sizes_left_as_stated(request: Request, signature: Signature) -> list[Dim]:
    """List the open sizes for which the file states a value, and the request asks for no other.

    Converters leave the batch open in models that only ever see one sample, and an open tensor fits no on-chip tier.
    """
    options = request.config.options
    asked = {*by_name(signature.dims, options.dims), *by_name(signature.dims, options.ranges)}
    given = [signature.sizes(read_inputs(signature, each)) for each in request.inputs]
    stated = (dim for dim in signature.dims if dim.hint is not None and dim.name not in asked)
    return [dim for dim in stated if all(sizes[dim.name] == dim.hint for sizes in given)]


def _rewrite(session: Session, request: Request, file: ModelFile) -> Path:
    """Run the passes that work on ONNX, and return the last one's file."""
    steps, scratch = request.config.onnx_passes, request.scratch
    files = [file.as_plain_file(scratch.fresh("input.onnx"))]

    def run(step: OnnxPass) -> OnnxSnapshot:
        log = step.rewrite(files[-1], destination := scratch.fresh("model.onnx"))
        files.append(destination)
        try:
            return OnnxSnapshot(destination)
        except Rejected as reason:
            raise PassFault(PASS_GARBAGE, f"The pass left no model. {reason}", log) from None

    with session.leg([INPUT, *(step.name for step in steps)]):
        session.observe(Input(), partial(OnnxSnapshot, file.given), is_input=True)
        for step in steps:
            session.observe(step, partial(run, step))
    return files[-1]


def _trace(session: Session, request: Request) -> None:
    from tilegate.adapters.pypto import PYPTO  # as most checks never need these
    from tilegate.adapters.tflite import TFLITE

    files, config = request.snapshots, request.config
    if config.options.inject:
        raise Rejected("A fault cannot be injected into a trace, whose passes have already run.")
    if files[0].format is PYPTO and (request.inputs or request.expected):
        raise Rejected("PyPTO's dumps name no inputs or outputs, so none can be given.")
    names = {file.name: 0 for file in files}
    require_passes(names, list(config.options.precision), 0)
    models = list(takewhile(lambda file: file.format is not NATIVE, files))
    lowered = [Recorded(file, partial(NATIVE.read, file.path, config.target)) for file in files[len(models) :]]
    if stray := next((file for file in files[len(models) :] if file.format is not NATIVE), None):
        form = "TFLite" if stray.format is TFLITE else "ONNX"
        raise Rejected(f"{stray.path.name} is {form}, and comes after {files[len(models)].path.name}, which is IR.")
    require_passes(names | {IMPORT: 0}, config.options.unchecked, 0)
    if not models:
        first = NATIVE.passes(files, config.target)[0]
        module = first.run(Module({}), session.context)
        compile_programs(session, NativeSource(module), PassSequence("trace", tuple(lowered[1:])), first.name)
    elif not lowered:
        _observe_all(session, models[0].format.passes(models, config.target))
    else:
        _observe_all(session, models[0].format.passes(files, config.target)[: len(models)])
        if not session.has_ended:
            compile_programs(session, read_graph(models[-1].path, run_on_host), PassSequence("trace", tuple(lowered)))


def _observe_all(session: Session, passes: Sequence[Recorded]) -> None:
    with session.leg([step.name for step in passes]):
        for step in passes:
            session.observe(step, step.snapshot, is_input=step.is_input)
