"""The JSON and text forms."""

import json
import re

import jsonschema
import numpy as np
import pytest

import tilegate
from tests.support.levels import LEVELS, lowered
from tests.support.processes import ROOT
from tests.support.programs import ASSIGNED, FUSED, GRAPH, MACHINE, edited
from tilegate import ir

SCHEMA = ROOT / "docs/graph.schema.json"


def weighted(array):
    type_ = ir.Type(ir.Constant(array).dtype, array.shape)
    op = ir.Op("const", (), (ir.Value("w", type_),), {"value": ir.Constant(array)})
    return ir.Module({"main": ir.Function("main", ir.Region((), (op,), ("w",)))})


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("model", ["attention", "convnet"])
def test_json_round_trips_and_meets_the_schema(model, level):
    module = lowered(model, level)
    text = ir.to_json(module)
    again = ir.from_json(text)
    assert (again.digest, ir.to_json(again), ir.to_text(again)) == (module.digest, text, ir.to_text(module))
    if model == "attention":
        jsonschema.validate(json.loads(text), json.loads(SCHEMA.read_text()))


@pytest.mark.parametrize("program", [GRAPH, FUSED, ASSIGNED, MACHINE], ids=["graph", "fused", "tile", "machine"])
def test_text_round_trips(program):
    text = ir.to_text(ir.parse_text(program))
    assert ir.to_json(ir.parse_text(text)) == ir.to_json(ir.parse_text(program))


def test_the_manuals_hand_written_graph_passes():
    [written] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/ir.md").read_text(), flags=re.S)
    result = tilegate.check(written.encode(), [{"x": np.float32([[1, 2, 3], [4, 5, 6]])}])
    assert result.report.verdict == "passed", result.report.summary
    np.testing.assert_array_equal(result.outputs[0]["y"], [[3], [7.5]])


def test_a_bom_and_crlf_change_nothing():
    text = ir.to_json(edited(GRAPH))
    saved = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()
    assert ir.to_json(ir.from_json(saved)) == text
    assert tilegate.check(saved).report.verdict == "passed"


def test_a_hash_ignores_names_and_origins_and_covers_callees():
    assert edited(FUSED, "%b", "%other", '"node"', '"renamed"').digest == edited(FUSED).digest
    assert edited(FUSED, "neg", "abs").digests["main"] != edited(FUSED).digests["main"]


@pytest.mark.parametrize("values", [[np.nan, -np.inf, -0.0], [2**64 - 1], [True, False], [0.1], [1e-45] * 99])
def test_constants_come_back_bit_for_bit(values):
    array = np.array(values, np.float32 if isinstance(values[0], float) else None)
    back = ir.from_json(ir.to_json(weighted(array))).main.ops[0].attrs["value"].array
    assert (back.dtype, back.tobytes()) == (array.dtype, array.tobytes())


def test_large_weights_go_to_a_sidecar_that_must_lie_beside_the_file(tmp_path):
    module, path = weighted(np.arange(3 << 20, dtype=np.float32)), tmp_path / "inner/graph.json"
    path.parent.mkdir()
    ir.save(module, path)
    ir.save(ir.load(path), path)  # over the file that its weights are mapped from
    assert path.stat().st_size < 1000 and ir.load(path).digest == module.digest

    path.with_name("graph.json.weights").rename(tmp_path / "outside")
    path.write_text(path.read_text().replace("graph.json.weights", "../outside"))
    with pytest.raises(ir.Malformed, match="not beside it"):
        ir.load(path)
