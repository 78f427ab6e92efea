"""Proofs about a tiled program, for every size that it accepts."""
