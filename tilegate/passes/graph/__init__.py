"""Passes on whole-tensor graphs, from repair to kernels."""
