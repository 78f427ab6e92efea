"""Keeps the tensors between kernels small, and on the chip."""
