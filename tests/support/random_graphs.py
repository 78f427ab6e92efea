"""Random graphs of ordinary float32 ops, which run wholly on the NPU and on which runtimes agree closely."""

from tilegate.fuzz.graphs import Limits, draw_graph

OPS = "Relu Neg Abs Sigmoid LeakyRelu Add Sub Mul Max Min ReduceMax Softmax MatMul Conv MaxPool AveragePool Transpose"
PLAIN = Limits.of([*OPS.split(), "Reshape", "Slice", "Pad", "Concat", "Expand", "Gather"], ["float32"])


def plain_graph(seed):
    return draw_graph(seed, PLAIN)
