"""A toy format of snapshots, for the tests of what any format gets."""

from contextlib import nullcontext

import numpy as np

from tilegate.adapters import Format, Port, Runtime, Signature, Snapshot
from tilegate.errors import Rejected


class Calculator(Runtime):
    name = "the calculator"

    def __init__(self, words):
        self.words = words

    def load(self, inner=()):
        return nullcontext(self._outputs)

    def _outputs(self, inputs):
        value = inputs["x"]
        for word in self.words:
            value = getattr(np, word)(value)
        return {"y": value}


class Chain(Snapshot):
    """The names of NumPy functions, which are applied to `x` in turn."""

    signature = Signature([Port("x", "float32", (16,))], [Port("y", "float32", (16,))], [])

    def __init__(self, words):
        self.words = words

    @property
    def digest(self):
        return self.words

    def text(self, functions=None):
        return "\n".join(self.words)

    def runtimes(self):
        return [Calculator(self.words)]


class ChainFormat(Format):
    def claims(self, path):
        return path.suffix == ".chain"

    def read(self, path, target):
        words = tuple(path.read_text().split())
        if unknown := [word for word in words if not hasattr(np, word)]:
            raise Rejected(f"{path.name} names {unknown[0]}, which is no function.")
        return Chain(words)


class CodeChainFormat(ChainFormat):
    is_code = True
