"""Record the passes by which ExecuTorch's Arm back end lowers a small convolutional network to TOSA.

    ARM/bin/python examples/traces/executorch_arm.py passes && tilegate trace passes

ARM is an environment with ExecuTorch, as docs/fx.md describes. It needs tilegate, but none of its dependencies.
"""

import sys
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import torch
from executorch.backends.arm._passes.arm_pass_manager import _ExportedProgramGraphPassAdapter as PassAdapter
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

from tilegate.adapters.fx import Recorder


class ConvNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8)
        self.depthwise, self.head = nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Linear(8, 10)
        self.norm.running_mean.normal_()
        self.norm.running_var.uniform_(0.5, 2)

    def forward(self, x):
        x = torch.relu(self.norm(self.stem(x)))
        x = nn.functional.max_pool2d(x, 2, stride=2)
        x = x + nn.functional.relu6(self.depthwise(x))
        return self.head(x.mean((2, 3)))


@contextmanager
def recording(folder, inputs):
    """Record each Arm pass on a model that is delegated whole. ExecuTorch has no public hook for that."""
    call, recorder = PassAdapter.call, None

    def recorded_call(adapter, program):
        nonlocal recorder
        recorder = recorder or Recorder(folder, program, inputs)
        return recorder.run(type(adapter.graph_pass).__name__, partial(call, adapter), program)

    with patch.object(PassAdapter, "call", recorded_call):
        yield


def main(folder):
    torch.manual_seed(0)
    inputs = (torch.randn(1, 3, 16, 16),)
    program = torch.export.export(ConvNet().eval(), inputs)
    with recording(folder, inputs):
        to_edge_transform_and_lower(program, partitioner=[TOSAPartitioner(TosaCompileSpec("TOSA-1.0+FP"))])


if __name__ == "__main__":
    main(*sys.argv[1:])
