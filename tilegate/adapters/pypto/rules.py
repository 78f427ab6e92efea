"""tilegate's rules, as they read on a dump. Each reports under the name of the rule that it stands for."""

import re
from collections.abc import Iterator
from typing import Any

from tilegate.adapters.pypto.boxes import box_of_copy
from tilegate.adapters.pypto.dump import BLOCK_GRAPH, EXECUTE_GRAPH, TILE_GRAPH, Function, Operation, concrete
from tilegate.adapters.pypto.opcodes import COPY_INS, is_alloc
from tilegate.checks.registry import READINGS, STRUCTURE, Place, Rule, apply_in_layers, reading_of
from tilegate.checks.rules.scopes import find_cycle
from tilegate.ir import Module
from tilegate.ir.dtypes import DTYPES
from tilegate.report import Finding
from tilegate.targets import DDR, Target

FORM = "pypto"

Faults = Iterator[tuple[Operation | None, str]]

_BEFORE_MOVES: dict[str, Any] = {"since": "assigned", "until": "moved"}
_ONE_TO_ONE = ("VIEW", "ASSEMBLE", "CONVERT")
# Several of these may each write a part of one tensor.
_WRITES_A_PART = re.compile("ASSEMBLE|COPY|_TO_|MOVE|CALL|OUTCAST|SCATTER|VIEW|RESHAPE|SHMEM|ATOMIC")
_IS_A_COPY = re.compile("COPY_IN|COPY_OUT|L1_TO_L0[AB]t?")
_READS_ON_CHIP = re.compile(
    "(ADD|SUB|MUL|DIV|MAXIMUM|MINIMUM)S?|ABS|NEG|EXP|LN|R?SQRT|CAST|EXPAND|PAIR(MAX|MIN|SUM)|ROW(MAX|MIN|SUM).*|A_MUL.*"
)


def findings(function: Function, stage: str, target: Target) -> list[Finding]:
    """Apply the rules that are due at one of our stages."""
    if not function.listed and function.operations == function.ops("CALL"):
        return []  # a program's entry, which passes on tensors that it does not describe
    has_tiles = function.graphtype in (None, TILE_GRAPH, BLOCK_GRAPH)
    reached = Module({}, properties=(stage,) if has_tiles else ())

    def apply(rule: Rule) -> list[Finding]:
        assert rule.check is not None
        return [rule.in_place(_place(function, op), message) for op, message in rule.check(function, target)]

    return apply_in_layers([rule for rule in READINGS[FORM] if rule.is_due(reached.has)], apply)


def _place(function: Function, op: Operation | None) -> Place:
    return Place(function.name) if op is None else Place(function.name, op.label, op.origin)


@reading_of("operand-present", FORM, STRUCTURE)
def _operand_present(function: Function, target: Target) -> Faults:
    for op in (op for op in function.operations if None in op.ioperands + op.ooperands):
        yield op, f"has a null {'input' if None in op.ioperands else 'output'}"


@reading_of("operand-count", FORM, STRUCTURE)
def _operand_count(function: Function, target: Target) -> Faults:
    for op in function.ops(*_ONE_TO_ONE):
        dead = function.graphtype is None and not op.ooperands  # the oldest files write a dead op without its output
        if len(op.ioperands) != 1 or (len(op.ooperands) != 1 and not dead):
            yield op, f"has {len(op.ioperands)} inputs and {len(op.ooperands)} outputs, and takes one of each"


@reading_of("attribute-present", FORM, STRUCTURE)
def _attribute_present(function: Function, target: Target) -> Faults:
    return ((op, "has no `attr`") for op in function.ops(*_ONE_TO_ONE) if not op.attr)


@reading_of("value-defined", FORM, STRUCTURE)
def _value_defined(function: Function, target: Target) -> Faults:
    listed = {*function.tensors, None}
    for op in function.operations:
        for magic in (magic for magic in op.ioperands + op.ooperands if magic not in listed):
            yield op, f"names tensor {magic}, which the function does not list"
    made = {*function.incasts, *(magic for magic, writers in function.producers.items() if writers)}
    # A tensor may be a window onto a raw tensor that is written through another.
    backed = {tensor.rawtensor for magic, tensor in function.tensors.items() if magic in made and tensor.tier == DDR}
    is_entry = not function.incasts and function.operations == function.ops("CALL")  # its tensors are the host's
    for op in () if is_entry else function.operations:
        for position, tensor in enumerate(map(function.tensors.get, op.ioperands)):
            if tensor is None or tensor.magic in made or tensor.rawtensor in backed:
                continue
            # The oldest files list scratch buffers as later inputs, and leave tensors in DDR out of `incasts`.
            if function.graphtype is not None or (position == 0 and tensor.tier != DDR):
                yield op, f"reads tensor {tensor.magic}, which no op writes and which is no input"
    for magic in (magic for magic in function.outcasts if magic not in made):
        yield None, f"returns tensor {magic}, which no op writes"


@reading_of("single-assignment", FORM, STRUCTURE)
def _single_assignment(function: Function, target: Target) -> Faults:
    for magic, writers in function.producers.items():
        if magic is not None and len(writers) > 1 and not all(_WRITES_A_PART.search(op.opcode) for op in writers):
            yield writers[1], f"writes tensor {magic}, as {writers[0].label} does"


@reading_of("no-cycle", FORM, STRUCTURE)
def _no_cycle(function: Function, target: Target) -> Faults:
    """Report a cycle of ops. A function that is split among subgraphs is exempt: it reads back what it stored."""
    if function.graphtype == EXECUTE_GRAPH:
        return
    ops = {op.label: op for op in function.operations if op.opcode != "CALL"}
    needs = {
        label: [maker.label for magic in op.ioperands if magic is not None for maker in function.producers[magic]]
        for label, op in ops.items()
    }
    if cycle := find_cycle(needs):
        yield ops[cycle[0]], f"is in a cycle: {' → '.join(cycle[:8])}"


@reading_of("view-has-consumer", FORM, **_BEFORE_MOVES)
def _view_has_consumer(function: Function, target: Target) -> Faults:
    for op, _, result in function.one_to_one("VIEW"):
        if not function.is_read(result.magic):
            yield op, f"makes tensor {result.magic}, which has no consumer"


@reading_of("view-consumer-takes-ddr", FORM, **_BEFORE_MOVES)
def _view_consumer_takes_ddr(function: Function, target: Target) -> Faults:
    for op, _, result in function.one_to_one("VIEW"):
        for user in function.consumers[result.magic] if result.tier == DDR else ():
            starts_elsewhere = user.opcode == "CONVERT" and isinstance(user.attr, list) and user.attr[0] != 15
            if starts_elsewhere or _READS_ON_CHIP.fullmatch(user.opcode):
                yield op, f"leaves tensor {result.magic} in {DDR}, where {user.label} does not read from"


@reading_of("convert-changes-tier", FORM, **_BEFORE_MOVES)
def _convert_changes_tier(function: Function, target: Target) -> Faults:
    for op, source, result in function.one_to_one("CONVERT"):
        if source.tier and source.tier == result.tier:
            yield op, f"converts tensor {source.magic} from {source.tier} to the same tier"


@reading_of("convert-keeps-shape", FORM, **_BEFORE_MOVES)
def _convert_keeps_shape(function: Function, target: Target) -> Faults:
    for op, source, result in function.one_to_one("CONVERT"):
        if source.shape != result.shape:
            yield op, f"converts tensor {source.magic} of {source.shape} into tensor {result.magic} of {result.shape}"


@reading_of("no-convert-left", FORM, since="moved")
def _no_convert_left(function: Function, target: Target) -> Faults:
    return ((op, "was not turned into a copy") for op in function.ops("CONVERT", "DUPLICATE"))


@reading_of("move-same-memory", FORM, since="moved")
def _move_same_memory(function: Function, target: Target) -> Faults:
    for op, source, result in function.one_to_one("VIEW", "ASSEMBLE"):
        if source.tier and result.tier and source.tier != result.tier:
            yield op, f"takes tensor {source.magic} from {source.tier} to {result.tier} with no copy"


@reading_of("move-on-path", FORM, since="moved")
def _move_on_path(function: Function, target: Target) -> Faults:
    copies = {op.opcode for op in function.operations if _IS_A_COPY.fullmatch(op.opcode)}
    for op, source, result in function.one_to_one(*copies):
        if source.tier and result.tier and source.tier != result.tier and not target.path(source.tier, result.tier):
            ends = f"tensor {source.magic} from {source.tier} to {result.tier}"
            yield op, f'copies {ends}, and target "{target.name}" has no such path'


@reading_of("operand-in-unit-tier", FORM, since="moved")
def _operand_in_unit_tier(function: Function, target: Target) -> Faults:
    for op in (op for op in function.operations if _READS_ON_CHIP.fullmatch(op.opcode)):
        cube = target.cube if op.opcode.startswith("A_MUL") else None
        wanted = [cube.left, cube.right] if cube else [target.vector.tier] * len(op.ioperands)
        for magic, tier in zip(op.ioperands, wanted, strict=False):
            if function.tensors[magic].tier not in (tier, None):
                yield op, f"needs tensor {magic} in {tier}, but it is in {function.tensors[magic].tier}"


@reading_of("within-capacity", FORM, since="tiled")
def _within_capacity(function: Function, target: Target) -> Faults:
    for tensor in (tensor for tensor in function.listed if tensor.tier in target.tiers and tensor.tier != DDR):
        capacity, dtype = target.tiers[str(tensor.tier)].capacity, function.dtype(tensor)
        unplaced = (tensor.size or 0) * DTYPES[dtype].bits // 8 if dtype and function.graphtype == BLOCK_GRAPH else 0
        if (end := tensor.end or unplaced) > capacity:
            maker = next(iter(function.producers[tensor.magic]), None)
            over = f'{end - capacity:,} past the {capacity:,} of target "{target.name}"'
            yield maker, f"has tensor {tensor.magic} end at byte {end:,} of {tensor.tier}, {over}"


@reading_of("copy-has-valid-shape", FORM, since="shaped")
def _copy_has_valid_shape(function: Function, target: Target) -> Faults:
    for op in function.ops(*COPY_INS):
        if (box := box_of_copy(op)) is None or not box.valid:
            yield op, "has no valid shape for its destination"


@reading_of("result-has-valid-shape", FORM, since="shaped")
def _result_has_valid_shape(function: Function, target: Target) -> Faults:
    for op in (op for op in function.operations if not is_alloc(op.opcode)):
        for tensor in (function.tensors[magic] for magic in op.ooperands):
            if not tensor.dynvalidshape:
                yield op, f"gives tensor {tensor.magic} no valid shape"
            elif len(tensor.dynvalidshape) != len(tensor.shape) and function.is_read(tensor.magic):
                yield op, f"gives tensor {tensor.magic} of {tensor.shape} a valid shape of another rank"


@reading_of("valid-shape-within-tile", FORM, since="shaped")
def _valid_shape_within_tile(function: Function, target: Target) -> Faults:
    # `BRCB` counts its result in blocks.
    for op in (op for op in function.operations if op.opcode != "BRCB" and not is_alloc(op.opcode)):
        for tensor in (function.tensors[magic] for magic in op.ooperands if function.is_read(magic)):
            for axis, (extent, size) in enumerate(zip(map(concrete, tensor.dynvalidshape), tensor.shape, strict=False)):
                if extent is not None and extent > size >= 0:
                    yield op, f"gives tensor {tensor.magic} a valid extent of {extent} in axis {axis} of size {size}"
