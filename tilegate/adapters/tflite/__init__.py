"""Snapshots that are TFLite models."""

from tilegate.adapters.tflite.snapshot import TFLITE, TfliteSnapshot

__all__ = ["TFLITE", "TfliteSnapshot"]
