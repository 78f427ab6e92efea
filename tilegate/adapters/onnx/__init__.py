"""Snapshots that are ONNX models."""
