"""The folder that PyPTO 0.2 leaves after compiling one kernel, written by hand."""

import json

from tests.support.pypto_kernels import EXECUTE_GRAPH, Stage

# In the order in which they run: each pass's number, and the stage that it leaves.
PASSES = {
    "RemoveRedundantReshape": (0, Stage.WHOLE),
    "ExpandFunction": (4, Stage.TILED),
    "GenerateMoveOp": (19, Stage.MOVED),
    "PadLocalBuffer": (22, Stage.PADDED),
    "InferDynShape": (26, Stage.SHAPED),
    "SubgraphToFunction": (27, Stage.BLOCK),
    "AddAlloc": (30, Stage.RESERVED),
    "OoOSchedule": (31, Stage.PLACED),
    "RemoveAlloc": (33, Stage.FREED),
    "InsertSync": (35, Stage.SYNCHRONIZED),
    "DynAttrToStatic": (0, Stage.SYNCHRONIZED),
}
_LEAF = "LEAF_program_id_00_8154"


def write_folder(folder, build):
    """Write all that a compilation leaves."""
    _write_what_is_no_pass(folder, build(Stage.WHOLE))
    for moment in ("Before", "After"):
        _write(folder / "Pass_00_LoopUnroll" / f"{moment}_000_LoopUnroll_PROGRAM_ENTRY.json", _caller("PROGRAM_ENTRY"))
    for name in PASSES:
        write_pass(folder, build, name)


def write_pass(folder, build, name, damage=None):
    """Write one pass's folder. Return the kernel that the pass left, after `damage` has edited it."""
    number, stage = PASSES[name]
    inside = folder / f"Pass_{number:02}_{name}"
    earlier = [Stage.WHOLE, *(each for _, each in PASSES.values())][list(PASSES).index(name)]
    _write_moment(inside, f"Before_{number:03}_{name}", build, earlier)
    return _write_moment(inside, f"After_{number:03}_{name}", build, stage, damage)


def _write_moment(folder, moment, build, stage, damage=None):
    """Write a function, and once it is cut into blocks, its root and its one block too."""
    function = build(min(stage, Stage.SHAPED))
    kernel = function if stage < Stage.BLOCK else build(stage, f"{function.name}_leaf0")
    if damage:
        damage(kernel)
    stem = f"{moment}_{function.name}"
    _write(folder / f"{stem}.json", function.dumped())
    if kernel is not function:
        _write(folder / f"{stem}_ROOT.json", _caller(f"{function.name}_root") | {"graphtype": EXECUTE_GRAPH})
        _write(folder / f"{stem}_{_LEAF}.json", kernel.dumped())
    return kernel


def _write_what_is_no_pass(folder, kernel):
    """Write graphs that would fail, were they taken for passes."""
    kernel.operations[0]["ioperands"] = [None]
    for name in ("program.json", f"{kernel.name}/Begin_TensorGraph.json", f"{kernel.name}/End_TileGraph.json"):
        _write(folder / name, kernel.dumped())
    (folder / "topo.json").write_text('[{"taskId": 0, "successors": []}]')


def _caller(name):
    return {
        "func_magicname": name,
        "operations": [{"opmagic": 1, "opcode": "CALL", "ioperands": [1], "ooperands": [2]}],
    }


def _write(path, function):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"version": "2.0", "entryhash": "8154", "functions": [function]}))
