"""Record three of torch's own rewrites of a small network: fusion, export and decomposition.

python examples/traces/fx_passes.py passes && tilegate trace passes
"""

import sys

import torch
from torch import nn
from torch.fx.experimental.optimization import fuse

from tilegate.adapters.fx import Recorder


def main(folder):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.GELU(), nn.Flatten(), nn.Linear(288, 10)).eval()
    graph, inputs = torch.fx.symbolic_trace(model), (torch.randn(2, 3, 8, 8),)
    recorder = Recorder(folder, graph, inputs)
    fused = recorder.run("fuse", fuse, graph)
    exported = recorder.run("export", lambda graph: torch.export.export(graph, inputs), fused)
    recorder.run("decompose", lambda program: program.run_decompositions(), exported)


if __name__ == "__main__":
    main(*sys.argv[1:])
