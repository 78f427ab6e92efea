"""Submitted graphs and their inputs, into the IR."""
