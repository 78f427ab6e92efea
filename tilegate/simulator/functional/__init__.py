"""Computes a module's values: on whole tensors, on tiles, and through the bytes of each tier."""
