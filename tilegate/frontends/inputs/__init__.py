"""Input sets and expected outputs, read or generated, for a graph of any format."""

from tilegate.frontends.inputs.generation import generate
from tilegate.frontends.inputs.reading import read_expected, read_inputs
from tilegate.frontends.inputs.signature import Port, Signature

__all__ = ["Port", "Signature", "generate", "read_expected", "read_inputs"]
