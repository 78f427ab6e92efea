"""Turns the float arithmetic between a dequantise and a quantise into integer arithmetic."""
