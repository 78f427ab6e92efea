"""Turns a finished check into a work order for devices."""

from collections.abc import Sequence

from tilegate.devices.order import Order, Part, Sample
from tilegate.driver.program import Program
from tilegate.errors import Rejected
from tilegate.frontends.onnx.source import OnnxSource
from tilegate.report import Report


def order_of(programs: Sequence[Program], report: Report) -> Order:
    if not programs or not all(program.served and program.module.has("synchronized") for program in programs):
        raise Rejected("The check ended before a machine program had run, so there is nothing for a device to run.")
    job = programs[0].job
    # Another runtime draws other random numbers, so it cannot be held to ours.
    graph = job.source.file.given if isinstance(job.source, OnnxSource) and not job.source.random else None
    parts = [_part(program) for program in programs]
    return Order(job.target, parts, report.tolerances, job.options.tolerance is not None, graph)


def _part(program: Program) -> Part:
    samples = [
        Sample(index, program.job.input_sets[index], served.outputs, served.run.cycles if served.run else None)
        for index, served in program.served.items()
    ]
    referee = program.numerics.referee
    return Part(program.module, samples, dict(referee.tensors) if referee else {})
