"""Snapshots that are ONNX models."""

from tilegate.adapters.onnx.snapshot import ONNX, OnnxSnapshot

__all__ = ["ONNX", "OnnxSnapshot"]
