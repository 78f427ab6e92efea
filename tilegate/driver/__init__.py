"""Puts a frontend, the pipeline and the checkers together, and writes the report."""
