"""What the adapters for live compilers share. A recorder writes a folder, and the compiler's Python runs what is in it.

`journal`, `wire` and `serving` run in that Python, so they import only the standard library.
"""
