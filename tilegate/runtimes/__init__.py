"""What can run a graph: our simulator, ONNX Runtime and `onnx.reference`, behind one protocol."""

from tilegate.runtimes.runtime import NoAnswer, Run, Runtime, Unimplemented

__all__ = ["NoAnswer", "Run", "Runtime", "Unimplemented"]
