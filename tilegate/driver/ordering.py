"""Turns a finished check into a work order for devices."""

from pathlib import Path

from tilegate.adapters.onnx import OnnxSnapshot
from tilegate.devices.order import Order, Part, Sample
from tilegate.driver.record import Record, Specialisation
from tilegate.errors import Rejected
from tilegate.report import Report
from tilegate.runtimes.onnx_models import OnnxModelRuntime


def order_of(record: Record | None, report: Report) -> Order:
    programs = record.programs if record else ()
    if record is None or not programs or not all(each.served and each.module.has("synchronized") for each in programs):
        raise Rejected("The check ended before a machine program had run, so there is nothing for a device to run.")
    # Another runtime draws other random numbers, so it cannot be held to ours.
    graph = None if programs[0].imported.random else _imported_model(record)
    config, parts = record.request.config, [_part(record, program, graph is not None) for program in programs]
    return Order(config.target, parts, report.tolerances, config.options.tolerance is not None, graph)


def _imported_model(record: Record) -> Path | bytes | None:
    """Return the ONNX model that the programs were compiled from, if there was one. No file is read."""
    snapshots, graph = [stage.snapshot for stage in record.stages], record.request.graph
    if rewritten := [each for each in snapshots if isinstance(each, OnnxSnapshot)]:
        return rewritten[-1].file.given
    is_onnx = any(isinstance(runtime, OnnxModelRuntime) for each in snapshots for runtime in each.runtimes())
    return graph if is_onnx and isinstance(graph, Path | bytes) else None


def _part(record: Record, program: Specialisation, has_graph: bool) -> Part:
    names = [param.name for param in program.module.main.body.params]
    samples = []
    for index, served in program.served.items():
        inputs = {name: record.input_sets[index].inputs[name] for name in names}
        samples.append(Sample(index, inputs, served.outputs, served.run.cycles if served.run else None))
    return Part(program.module, samples, dict(program.imported.tensors), program.imported if has_graph else None)
