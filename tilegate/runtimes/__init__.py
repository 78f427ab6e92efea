"""What can run a graph: our simulator, ONNX Runtime, `onnx.reference` and LiteRT, behind one protocol."""

from tilegate.runtimes.runtime import NoAnswer, Run, Runtime, Unimplemented

__all__ = ["NoAnswer", "Run", "Runtime", "Unimplemented"]
