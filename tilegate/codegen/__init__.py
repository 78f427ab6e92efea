"""Writes a machine program as C11, with the runtime that it calls and a Makefile."""

from tilegate.codegen.sources import write_inputs, write_sources

__all__ = ["write_inputs", "write_sources"]
