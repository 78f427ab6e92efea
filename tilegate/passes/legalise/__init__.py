"""Fits a graph to a chip that lacks some types or ops."""
