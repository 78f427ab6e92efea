"""Compares values: each pass's result with its input's, and the whole program's with a witness."""
