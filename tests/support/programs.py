"""Small sound programs at each stage of lowering, written by hand, and tools for damaging them."""

import re

from tilegate.ir import parse_text

GRAPH = """
dim n
func @main(%x: float32[n, 8]) {
  %one: float32[] = fill() [dtype="float32", shape=(), value=1.0]  # from "bias"
  %sum: float32[n, 1] = reduce(%x) [axes=(1,), combine="add"]  # from "total"
  %y: float32[n, 1] = add(%sum, %one)  # from "plus"
  return %y
}
"""

FUSED = """
module [properties=("fused",)]
func @main(%x: float32[20, 8]) {
  %y: float32[20, 8] = call(%x) [callee="k"]  # from "node"
  return %y
}
kernel @k(%a: float32[20, 8]) {
  %b: float32[20, 8] = neg(%a)  # from 0
  return %b
}
"""

ASSIGNED = """
module [properties=("assigned",)]
func @main(%x: float32[20, 8]) {
  %y: float32[20, 8] = call(%x) [callee="k"]  # from "node"
  return %y
}
kernel @k(%a: float32[20, 8] in DDR) {
  for() [vars=("i",), trips=(3,), parallel=True] {
    %v: float32[8, 8] in DDR = view(%a) [offset=(8*i, 0), axes=(0, 1), steps=(1, 1), shape=(8, 8), extent=(20 - 8*i, 8)]
    %t: float32[8, 8] in UB = convert(%v)
    %u: float32[8, 8] in UB = neg(%t)  # from 0
    %w: float32[8, 8] in DDR = convert(%u)
    %out: float32[20, 8] in DDR = assemble(%w) [offset=(8*i, 0), axes=(0, 1), steps=(1, 1)]
  }
  return %out
}
"""

TILE = "float32[8, 8] valid[min(8, 20 - 8*i), 8] in UB"
BOX = "offset=(8*i, 0), axes=(0, 1), steps=(1, 1)"
MACHINE = f"""
module [properties=("synchronized",)]
func @main(%x: float32[20, 8]) {{
  %y: float32[20, 8] in DDR at(0) = call(%x) [callee="k"]  # from "node"
  return %y
}}
kernel @k(%a: float32[20, 8] in DDR) [cores=2] {{
  for() [vars=("i",), trips=(3,), parallel=True, spread=True] {{
    %t: {TILE} at(0) = copy_in(%a) [{BOX}, shape=(8, 8), valid=(min(8, 20 - 8*i), 8), pipe="MTE2"]
    set() [source="MTE2", destination="V", id=0]
    wait() [source="MTE2", destination="V", id=0]
    %u: {TILE} at(256) = neg(%t) [pipe="V"]  # from 0
    fence()
    %out: float32[20, 8] valid[20, 8] in DDR = copy_out(%u) [{BOX}, pipe="MTE3"]
    fence()
  }}
  return %out
}}
"""


def edited(text, *changes):
    """The program with each (old, new) applied. Every `old` must be there, so that no edit silently does nothing."""
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return parse_text(text)


def graph(body, params="%x: float32[5, 8]", more=""):
    """An entry function whose last op gives its result. Types may be left out."""
    result = re.findall(r"^\s*(%\w+)[^=\n]*= ", body, flags=re.M)[-1]
    ending = "" if "return" in body else f"return {result}"
    return parse_text(f"func @main({params}) {{\n{body}\n{ending}\n}}\n{more}")


def errors(report):
    return [finding for row in report.passes for finding in row.findings if finding.severity == "error"]


def row(report, name):
    return next(each for each in report.passes if each.name == name)
