"""The ops around a fault: what feeds it above, and what it feeds below."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from tilegate.report.html.listing import Line, Statement, statement_of, values_in

WIDTH, HEIGHT, ACROSS, DOWN = 164, 42, 12, 26
PER_ROW = 3
DEPTH = 2
REACH = 1500  # lines searched on each side of the fault


class OpBox(NamedTuple):
    """One op in the drawing."""

    x: float
    y: float
    label: str
    type: str
    role: str  # fault, partner or plain


class Edge(NamedTuple):
    path: str
    role: str  # flow, order or clash


class Drawing(NamedTuple):
    """The boxes and arrows around a fault, laid out."""

    width: float
    height: float
    nodes: list[OpBox]
    edges: list[Edge]
    left_out: list[str]  # the labels of neighbours that a full row had no room for
    box: tuple[int, int] = (WIDTH, HEIGHT)


class _Graph:
    """The ops near a fault, by their numbers. A function's parameters get negative ones."""

    def __init__(self, lines: Sequence[Line], fault: int) -> None:
        at = next(k for k, line in enumerate(lines) if line.number == fault)
        near = (line for line in lines[max(0, at - REACH) : at + REACH] if line.number is not None)
        self.ops = {line.number: op for line in near if line.number is not None and (op := statement_of(line.code))}
        self.order = list(self.ops)
        for k, name in enumerate(values_in(lines[0].code), 1):
            self.ops[-k] = Statement(f"%{name}", [name], [], "parameter")
        makers = {name: number for number, op in self.ops.items() for name in op.results}
        flows = ((makers.get(name), number) for number, op in self.ops.items() for name in op.operands)
        self.flows = list(dict.fromkeys((a, b) for a, b in flows if a is not None and a != b))

    def next_to(self, row: list[int], step: int) -> list[int]:
        pairs = self.flows if step > 0 else [(b, a) for a, b in self.flows]
        return list(dict.fromkeys(other for number in row for own, other in pairs if own == number))

    def label(self, number: int) -> str:
        return self.ops[number].kind + (f"#{number}" if number >= 0 else "")


def neighbours(lines: Sequence[Line], fault: int, partner: int | None) -> Drawing | None:
    graph = _Graph(lines, fault)
    if fault not in graph.ops:
        return None
    if any(fault in flow for flow in graph.flows):
        rows, left_out = _by_flow(graph, fault)
        links = [(a, b, "flow") for a, b in graph.flows]
    else:  # a flag or a barrier has no values, so its neighbours are those in the program's order
        at = graph.order.index(fault)
        chain = graph.order[max(0, at - DEPTH) : at + DEPTH + 1]
        rows, left_out = [[number] for number in chain], []
        links = [(a, b, "order") for a, b in pairwise(chain)]
    if partner is not None and partner != fault and partner in graph.ops:
        if not any(partner in row for row in rows):
            next(row for row in rows if fault in row).append(partner)
        links = [link for link in links if {*link[:2]} != {partner, fault}] + [(partner, fault, "clash")]
    return _laid_out(graph, rows, links, {partner: "partner", fault: "fault"}, left_out)


def _by_flow(graph: _Graph, fault: int) -> tuple[list[list[int]], list[int]]:
    rows, seen = {0: [fault]}, {fault}
    left_out: list[int] = []
    for step in (-1, 1):
        for depth in range(1, DEPTH + 1):
            found = [number for number in graph.next_to(rows[step * (depth - 1)], step) if number not in seen]
            rows[step * depth], left_out = found[:PER_ROW], left_out + found[PER_ROW:]
            seen.update(found)
    return [rows[level] for level in sorted(rows) if rows[level]], left_out


def _laid_out(
    graph: _Graph,
    rows: list[list[int]],
    links: list[tuple[int, int, str]],
    roles: dict[int | None, str],
    left_out: list[int],
) -> Drawing:
    def gap(row: list[int]) -> int:
        return 3 * ACROSS if sum(number in roles for number in row) > 1 else ACROSS  # room for the line between them

    spans = [len(row) * (WIDTH + gap(row)) - gap(row) for row in rows]
    width, nodes = max(spans) + 4, {}
    for level, (row, span) in enumerate(zip(rows, spans, strict=True)):
        for k, number in enumerate(row):
            x, y = (width - span) / 2 + k * (WIDTH + gap(row)), 2 + level * (HEIGHT + DOWN)
            nodes[number] = OpBox(x, y, graph.label(number), graph.ops[number].type, roles.get(number, "plain"))
    pairs = ((nodes[a], nodes[b], role) for a, b, role in links if a in nodes and b in nodes)
    edges = [Edge(_path(a, b), role) for a, b, role in pairs if role == "clash" or b.y - a.y == HEIGHT + DOWN]
    undrawn = [graph.label(number) for number in left_out if number not in nodes]
    return Drawing(width, len(rows) * (HEIGHT + DOWN) - DOWN + 4, list(nodes.values()), edges, undrawn)


def _path(a: OpBox, b: OpBox) -> str:
    if a.y == b.y:
        left, right = sorted((a.x, b.x))
        return f"M{left + WIDTH:g} {a.y + HEIGHT / 2:g}H{right:g}"
    a, b = sorted((a, b), key=lambda node: node.y)
    x1, y1, y2 = a.x + WIDTH / 2, a.y + HEIGHT, b.y - 1
    x2 = b.x + WIDTH / 2 + (a.x - b.x) / 6  # arrows from several sides land apart
    return f"M{x1:g} {y1:g}C{x1:g} {y1 + 16:g} {x2:g} {y2 - 20:g} {x2:g} {y2:g}"
