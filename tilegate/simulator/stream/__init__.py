"""Turns a machine program into each core's instructions, and orders them by happens-before."""
