"""Drivers for tests, and boards made of local commands."""

import json
from dataclasses import replace
from functools import cache

import onnx
import pytest

import tilegate
from tilegate.devices import Broken, find_device
from tilegate.devices.bench import open_bench
from tilegate.devices.providers import Provider

# Three kernels. Only the second has a tanh, and the health check has none.
LAYERS = """
<ir_version: 8, opset_import: ["" : 17]>
layers (float[n, 12] x, float[12, 12] w) => (float[n, 12] y) {
    [first] a = MatMul(x, w)
    [second] b = MatMul(a, w)
    [squash] c = Tanh(b)
    [third] y = MatMul(c, w)
}
"""
BAD_TANH = "sed -i s/TG_TANH/TG_ATAN/ kernels.c"


@cache
def device(name):
    """The driver, or a skip that says what to install."""
    driver = find_device(name)
    try:
        with open_bench() as bench:
            driver.identify(bench)
    except Broken as missing:
        pytest.skip(str(missing))
    return driver


def layers():
    return onnx.parser.parse_model(LAYERS).SerializeToString()


@cache
def checked_layers():
    return tilegate.check(layers(), dims={"n": 5})


class Swapped(Provider):
    """A provider that computes another graph than the one it is given."""

    def __init__(self, graph, precision=()):
        super().__init__("swapped")
        self.graph, self.precision = graph, precision

    def load(self, order, part, bench):
        wrong = "x" in part.samples[0].inputs  # the health check has no such input
        return super().load(replace(order, graph=self.graph.SerializeToString()) if wrong else order, part, bench)


def board_file(folder, name, runtime, *, before_build="true", run=None, seconds=60, labels=(), **commands):
    """A board that is a folder. `runtime` holds the runtime's objects, so that each build is quick."""
    (folder / name).mkdir()
    commands = {
        "build": f"{before_build} && cp {runtime}/*.o . && make -s",
        "copy": f"cp {{files}} {{here}}/{name}",
        "run": f"cd {{here}}/{name} && {run or './program {arguments}'}",
        "reset": f"echo reset >> {{here}}/{name}/resets",
        **commands,
    }
    lines = [f"timeout_seconds = {seconds}", f"labels = {json.dumps(list(labels))}", "[commands]"]
    path = folder / f"{name}.toml"
    path.write_text("\n".join([*lines, *(f"{key} = {json.dumps(command)}" for key, command in commands.items())]))
    return path
