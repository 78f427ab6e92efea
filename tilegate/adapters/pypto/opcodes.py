"""What kind of op each of PyPTO's opcodes is."""

import re

# Its `IsCopyIn`, by the names in dumps. Two of the twelve have had another name, which is listed after them.
COPY_INS = (
    "COPY_IN",
    "UB_COPY_IN",
    "L1_COPY_IN",
    "TRANSPOSE_MOVEIN",
    "RESHAPE_COPY_IN",
    "FIX_COPY_IN_QUANT_PRE",
    "L1_TO_BT",
    "SHMEM_LOAD",
    "L1_COPY_IN_A_SCALE",
    "L1_COPY_IN_B_SCALE",
    "L1_COPY_IN_CONV",
    "L1_RESHAPE_COPY_IN",
    "L1_TO_FIX_QUANT_PRE",
    "SHMEM_GET_GM2UB",
)
# Copies that only move a box: out of a larger tensor, or into one.
TRANSPOSING_LOADS = ("L1_TO_L0At", "L1_TO_L0Bt")
LOADS = ("COPY_IN", "UB_COPY_IN", "L1_COPY_IN", "L1_TO_L0A", "L1_TO_L0B", *TRANSPOSING_LOADS)
STORES = ("COPY_OUT", "UB_COPY_OUT", "L0C_COPY_OUT")
OTHER_COPIES = ("TRANSPOSE_MOVEOUT", "RESHAPE_COPY_OUT", "L0C_COPY_L1")
RENAMES = ("VIEW", "ASSEMBLE", "RESHAPE", "VIEW_TYPE")  # once tiles have addresses, these move nothing

SET, WAIT, FENCE = "SYNC_SRC", "SYNC_DST", "BAR.ALL"
BARRIERS = {"BAR.V": "V", "BAR.M": "M"}  # each orders one pipe
PIPES = {0: "S", 1: "V", 2: "M", 3: "MTE1", 4: "MTE2", 5: "MTE3", 10: "FIX"}  # as `sync_queue` numbers them

_ON_VECTOR_UNIT = re.compile(
    "(ADD|SUB|MUL|DIV|MAX|MIN)(S|_BRC)?|MAXIMUM|MINIMUM|ABS|NEG|EXP|LN|R?SQRT|RECIPROCAL|RELU|CAST|EXPAND|BRCB|VEC_DUP"
    "|PAIR(MAX|MIN|SUM|PROD)|ROW(MAX|MIN|SUM|PROD).*|TRANSPOSE_VNCHWCONV|REGISTER_COPY|CMPS?|WHERE_[TS][TS]|POW"
    "|CEIL|FLOOR|TRUNC|ROUND|SIGN"
)


def is_alloc(opcode: str) -> bool:
    """Tell whether an op only reserves the tensor that it lists as its output."""
    return opcode.endswith("_ALLOC")


def is_on_cube(opcode: str) -> bool:
    return opcode.startswith(("A_MUL", "At_MUL"))


def is_on_vector_unit(opcode: str) -> bool:
    return _ON_VECTOR_UNIT.fullmatch(opcode) is not None
