"""A dump as it is written. Its schema drifts under one version number, so only what the rules use is read."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field, ValidationError

from tilegate.adapters.pypto.opcodes import is_alloc
from tilegate.errors import Rejected
from tilegate.frontends.formats import as_text, graph_bytes
from tilegate.util.validation import describe

TIERS = {0: "UB", 1: "L1", 2: "L0A", 3: "L0B", 4: "L0C", 15: "DDR"}
DTYPES = {
    1: "int8",
    2: "int16",
    3: "int32",
    4: "int64",
    6: "float16",
    7: "float32",
    8: "bfloat16",
    11: "uint8",
    15: "bool",
}
_OPTION = "op_attr_"
TENSOR_GRAPH, TILE_GRAPH, EXECUTE_GRAPH, BLOCK_GRAPH = range(4)

Listed = BeforeValidator(lambda value: [] if value is None else value)
Ids = Annotated[list[int | None], Listed]
Cast = Annotated[int, BeforeValidator(lambda value: value[0] if isinstance(value, list) and value else value)]


def concrete(symbolic: object) -> int | None:
    """Return the integer that a symbolic value is, if it is one."""
    match symbolic:
        case [0, int(value)]:
            return value
    return None


class RawTensor(BaseModel):
    rawmagic: int
    datatype: int | None = None


class Tensor(BaseModel):
    magic: int
    shape: list[int]
    rawtensor: int | None = None
    offset: Annotated[list[int], Listed] = []
    dynvalidshape: Annotated[list[Any], Listed] = []
    mem_type: dict[str, int] | None = Field(None, validation_alias=AliasChoices("mem_type", "mem.type"))
    mem_range: list[int] | dict[str, list[int]] | None = None  # older files have one for each subgraph

    @property
    def tier(self) -> str | None:
        """None if it is unknown, or one that no target here has."""
        return TIERS.get((self.mem_type or {}).get("asis", -1))

    @property
    def end(self) -> int:
        """One past its last byte, or 0 until it has an address."""
        return max((each[1] for each in self._ranges if len(each) > 1), default=0)

    @property
    def bytes(self) -> tuple[int, int] | None:
        """Its first byte and one past its last, if it has one address."""
        match self._ranges:
            case [[start, end, *_]] if start < end:
                return start, end
        return None

    @property
    def size(self) -> int | None:
        return math.prod(self.shape) if min(self.shape, default=0) >= 0 else None

    @property
    def _ranges(self) -> list[list[int]]:
        return list(self.mem_range.values()) if isinstance(self.mem_range, dict) else [self.mem_range or []]


class SyncQueue(BaseModel):
    """A flag: the pipe that sets it, the one that waits for it, and its id."""

    pipe_id: int | None = None
    trig_pipe: int | None = None
    event_id: int = 0


class Operation(BaseModel):
    opcode: str
    opmagic: int
    ioperands: Ids = []
    ooperands: Ids = []
    attr: Any = None
    op_attr: Any = None
    subgraphid: int | None = None
    sync_queue: SyncQueue | None = None
    file: str | None = None
    line: int | None = None

    @property
    def label(self) -> str:
        return f"{self.opcode}#{self.opmagic}"

    @property
    def origin(self) -> list[str]:
        """The line of the user's kernel, if the dump has it."""
        return [f"{self.file.rpartition('/')[2]}:{self.line}"] if self.file and self.line else []

    @property
    def options_set(self) -> list[str]:
        """The names of its options that are neither false nor zero. Its other attributes are passes' own notes."""
        names = (key.removeprefix(_OPTION) for key in self._attributes if key.startswith(_OPTION))
        return [name for name in names if _plain(self.option(name))]

    def option(self, name: str, default: Any = None) -> Any:
        return self._attributes.get(_OPTION + name, self._attributes.get(name, default))

    def details(self) -> str:
        """Write what it is given beside its operands, for the text form."""
        if self.opcode.startswith("SYNC_") and (queue := self.sync_queue):
            return f" [pipes={queue.pipe_id}->{queue.trig_pipe}, event={queue.event_id}]"
        shown = [f"attr={str(self.attr)[:120]}"] if self.attr else []
        names = [*self.options_set, *(["SCALAR"] if "SCALAR" in self._attributes else [])]
        shown += (f"{name}={str(_plain(self.option(name)))[:40]}" for name in names)
        return f" [{', '.join(shown)}]" if shown else ""

    @property
    def _attributes(self) -> dict[str, Any]:
        return self.op_attr if isinstance(self.op_attr, dict) else {}


class Function(BaseModel):
    name: str = Field(alias="func_magicname")
    graphtype: int | None = None  # the oldest files have none
    incasts: Annotated[list[Cast], Listed] = []
    outcasts: Annotated[list[Cast], Listed] = []
    operations: Annotated[list[Operation], Listed]
    listed: Annotated[list[Tensor], Listed] = Field([], alias="tensors")
    rawtensors: Annotated[list[RawTensor], Listed] = []

    @cached_property
    def tensors(self) -> dict[int | None, Tensor]:
        return {tensor.magic: tensor for tensor in self.listed}

    @cached_property
    def producers(self) -> defaultdict[int | None, list[Operation]]:
        return _by_tensor((magic, op) for op in self.operations if not is_alloc(op.opcode) for magic in op.ooperands)

    @cached_property
    def consumers(self) -> defaultdict[int | None, list[Operation]]:
        return _by_tensor((magic, op) for op in self.operations for magic in op.ioperands)

    @cached_property
    def _dtypes(self) -> dict[int | None, str | None]:
        return {raw.rawmagic: DTYPES.get(raw.datatype or 0) for raw in self.rawtensors}

    def dtype(self, tensor: Tensor) -> str | None:
        return self._dtypes.get(tensor.rawtensor)

    def ops(self, *opcodes: str) -> list[Operation]:
        return [op for op in self.operations if op.opcode in opcodes]

    def is_read(self, magic: int | None) -> bool:
        return bool(self.consumers[magic]) or magic in self.outcasts

    def one_to_one(self, *opcodes: str) -> Iterator[tuple[Operation, Tensor, Tensor]]:
        for op in self.ops(*opcodes):
            if len(op.ioperands) == len(op.ooperands) == 1:
                yield op, self.tensors[op.ioperands[0]], self.tensors[op.ooperands[0]]

    def text(self) -> str:
        lines = [f"func @{self.name}({', '.join(map(self._typed, dict.fromkeys(self.incasts)))}) {{"]
        for op in self.operations:
            results = f"{', '.join(map(self._typed, op.ooperands))} = " if op.ooperands else ""
            lines.append(f"  {results}{op.opcode}({_uses(op.ioperands)}){op.details()}  #{op.opmagic}")
        return "".join(f"{line}\n" for line in [*lines, f"  return {_uses(self.outcasts)}", "}"])

    def _typed(self, magic: int | None) -> str:
        if (tensor := self.tensors.get(magic)) is None:
            return f"%{magic}"
        valid = ["?" if concrete(each) is None else str(concrete(each)) for each in tensor.dynvalidshape]
        words = [f"%{magic}: {self.dtype(tensor) or '?'}{tensor.shape}", f"valid[{', '.join(valid)}]" * bool(valid)]
        words += [f"in {tensor.tier}" * bool(tensor.tier), f"at{list(tensor.bytes)}" if tensor.bytes else ""]
        return " ".join(filter(None, words))


class Dump(BaseModel):
    functions: list[Function]


def read_dump(path: Path) -> Dump:
    try:
        return Dump.model_validate_json(as_text(graph_bytes(path, path.name)) or "")
    except ValidationError as problem:
        raise Rejected(f"{path.name} cannot be read as a PyPTO dump: {describe(problem, limit=1)}.") from None


def _plain(option: Any) -> Any:
    """Return an option's value. A scalar comes with its type."""
    return option.get("value") if isinstance(option, dict) else option


def _by_tensor(pairs: Iterator[tuple[int | None, Operation]]) -> defaultdict[int | None, list[Operation]]:
    found = defaultdict(list)
    for magic, op in pairs:
        found[magic].append(op)
    return found


def _uses(magics: list[Any]) -> str:
    return ", ".join(f"%{magic}" for magic in magics)
