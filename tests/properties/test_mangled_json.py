"""Whatever is done to a JSON graph, it gets a verdict on the graph: never a traceback, and never `error`."""

import copy
import json
import os
import random

import pytest

import tilegate
from tests.support.levels import LEVELS, lowered
from tilegate.ir import to_json

ROUNDS = int(os.environ.get("MANGLED_GRAPHS", 60))  # for each level
JUNK = [
    None,
    True,
    0,
    -1,
    1,
    7,
    2**31,
    2**63,
    1.5,
    "",
    "x",
    "n*n*n",
    "1 // 0",
    "\0",
    [],
    [[]],
    [None],
    {},
    {"size": "q"},
]


def places(node):
    """Each (container, key), but for the elements of constants."""
    stack, found = [node], []
    while stack:
        node = stack.pop()
        for key in node if isinstance(node, dict) else range(len(node)):
            found.append((node, key))
            if isinstance(node[key], dict | list) and key != "values":
                stack.append(node[key])
    return found


def mangle(document, choose):
    spots = places(document)
    node, key = choose.choice(spots)
    alike = [other[k] for other, k in spots if type(other[k]) is type(node[key]) and (k == key or type(k) is int)]
    match choose.choice(["drop", "junk", "borrow", "borrow", "nudge", "repeat", "cycle", "nest"]):
        case "drop":
            del node[key]
        case "junk":
            node[key] = copy.deepcopy(choose.choice(JUNK))
        case "borrow":
            node[key] = copy.deepcopy(choose.choice(alike))
        case "nudge":
            node, key = choose.choice([(node, key) for node, key in spots if type(node[key]) is int])
            node[key] = choose.choice([node[key] + 1, node[key] - 1, -node[key], node[key] * 10**6])
        case "repeat":
            node, key = choose.choice([(node, key) for node, key in spots if isinstance(node, list)])
            node.insert(key, copy.deepcopy(node[key]))
        case "cycle":
            op = choose.choice([node for node, key in spots if key == "operands" and "results" in node])
            op["operands"] = [each["name"] if isinstance(each, dict) else each for each in op["results"]]
        case "nest":
            node, key = choose.choice([(node, key) for node, key in spots if key == "ops"])
            for _ in range(choose.choice([1, 15, 150])):
                node[key] = [{"op": "for", "attrs": {"vars": [], "trips": []}, "regions": [{"ops": node[key]}]}]


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.slow
def test_a_mangled_graph_gets_a_verdict(level):
    verdicts = set()
    for seed in range(ROUNDS):
        choose = random.Random(seed)
        document = json.loads(to_json(lowered(choose.choice(["mlp", "attention", "convnet"]), level)))
        mangle(document, choose)
        report = tilegate.check(json.dumps(document).encode(), target="tiny").report
        assert report.verdict != "error", f"seed {seed}: {report.summary}"
        assert report.blame is None or report.blame.pass_ == "input", f"seed {seed}: {report.summary}"
        verdicts.add(report.verdict)
    assert verdicts >= {"failed", "rejected"}
