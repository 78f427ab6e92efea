"""The input set that a check would generate for a graph."""

from tilegate.frontends import read_graph
from tilegate.frontends.inputs import generate
from tilegate.options import CheckOptions
from tilegate.runtimes.host import run_on_host


def generated_inputs(graph, **options):
    source = read_graph(graph, run_on_host)
    return generate(source.signature, CheckOptions(**options), [], lambda each: source.to_module([each]).module)[0]
