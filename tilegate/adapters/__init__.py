"""Checks the snapshots that another compiler wrote after each of its passes."""
