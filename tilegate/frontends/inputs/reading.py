"""Matches what a user gave, in memory or in files, to a graph's inputs or outputs."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tilegate.errors import Rejected
from tilegate.frontends.formats import opened
from tilegate.frontends.inputs.files import Stored, stored_in
from tilegate.frontends.inputs.signature import Port, Signature
from tilegate.frontends.onnx.tensors import inline_array
from tilegate.frontends.source import Arrays
from tilegate.ir import UNTYPED
from tilegate.ir.dtypes import DTYPES, STRING, Array, dtype_name, is_float, numpy_dtype


def read_inputs(signature: Signature, given: object) -> Arrays:
    inputs = _Reader("input", signature.inputs).read(given)
    inputs |= {
        port.name: None for port in signature.required if port.container == "optional" and port.name not in inputs
    }
    signature.sizes(inputs)
    return inputs


def read_expected(signature: Signature, given: object) -> Arrays:
    expected = _Reader("output", signature.outputs).read(given)
    if not expected:
        raise Rejected("The expected outputs are empty.")
    for port in signature.outputs:
        if port.name in expected and not port.container and port.dtype != UNTYPED.dtype:
            dtype = dtype_name(expected[port.name].dtype)
            if dtype != port.dtype:
                raise Rejected(f"The expected output {port.name!r} is {dtype}, but the graph gives {port.dtype}.")
    return expected


@dataclass
class _Reader:
    role: str
    ports: Sequence[Port]

    def __post_init__(self) -> None:
        self.named = {port.name: port for port in self.ports}
        self.required = [port for port in self.ports if not port.has_default]

    def read(self, given: object) -> Arrays:
        return {name: self._fitted(value, self._port(name)) for name, value in self._values(given).items()}

    def _values(self, given: object) -> Mapping[str, Any]:
        if isinstance(given, Mapping):
            return given
        if isinstance(given, np.ndarray):
            return {self._only("A bare array").name: given}
        if isinstance(given, bytes):
            return self._file(given, f"The {self.role} file", None)
        if not isinstance(given, str | os.PathLike):
            raise Rejected(f"A set of {self.role}s is arrays by name, or a path, not {type(given).__name__}.")
        path = Path(given)
        return self._folder(path) if path.is_dir() else self._file(path, path.name, self._named_by(path))

    def _folder(self, folder: Path) -> Arrays:
        """ONNX's `test_data_set_N`, or any folder with a file for each value."""
        with_ports = [(path, port) for path in sorted(folder.glob("*")) if (port := self._named_by(path))]
        if not with_ports and self.required:
            raise Rejected(f"The folder {folder.name} has no {self.role}_0.pb, nor a file named after an {self.role}.")
        return {name: value for path, port in with_ports for name, value in self._file(path, path.name, port).items()}

    def _named_by(self, path: Path) -> Port | None:
        name = path.name.removesuffix(".gz")
        numbered = re.fullmatch(rf"{self.role}_(\d+)\.pb", name)
        if numbered and int(numbered[1]) < len(self.required):
            return self.required[int(numbered[1])]
        return self.named.get(path.stem) or self.named.get(Path(name).stem)

    def _file(self, given: Path | bytes, name: str, port: Port | None) -> Arrays:
        likely = port or next(iter(self.required), None)
        values: Arrays = {}
        sequences: dict[str, dict[int, Any]] = {}  # as `--outputs` writes them, but in any order
        with opened(given, name) as file, stored_in(file, name, likely.container if likely else "") as contents:
            for stored in contents:
                whole, _, index = stored.name.rpartition(".")
                if index.isdecimal() and whole in self.named and self.named[whole].container:
                    sequences.setdefault(whole, {})[int(index)] = stored.load()
                    continue
                nameless = not stored.name or (stored.shape is None and stored.name not in self.named and port)
                owner = (port or self._only(name)) if nameless else self._port(stored.name)
                self._require_shape(stored, owner)
                values[owner.name] = stored.load()
        return values | {whole: [items[index] for index in sorted(items)] for whole, items in sequences.items()}

    def _only(self, what: str) -> Port:
        if len(self.required) != 1:
            raise Rejected(f"{what} does not say which {self.role} it is. {self._listing()} Give them by name.")
        return self.required[0]

    def _port(self, name: str) -> Port:
        if name not in self.named:
            raise Rejected(f"The graph has no {self.role} {name!r}. {self._listing()}")
        return self.named[name]

    def _listing(self) -> str:
        return f"Its {self.role}s are: {', '.join(repr(port.name) for port in self.required) or 'none'}."

    def _require_shape(self, stored: Stored, port: Port) -> None:
        """Before loading, so that a wrong file costs no memory."""
        if stored.shape is None or port.shape is None or port.container:
            return
        pairs = zip(port.shape, stored.shape, strict=False)
        if len(port.shape) != len(stored.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            shapes = f"has shape {list(stored.shape)}, but the graph takes {list(port.shape)}"
            raise Rejected(f"The {self.role} {port.name!r} {shapes}.")

    def _fitted(self, value: Any, port: Port) -> Any:
        if (value is None and port.container == "optional") or (isinstance(value, dict) and port.container):
            return value
        if port.container and isinstance(value, list | tuple):
            return [item if isinstance(item, dict) else self._element(item, port) for item in value]
        if port.container in ("sequence", "map"):
            raise Rejected(f"The {self.role} {port.name!r} must be a {port.container}.")
        return self._element(value, port) if port.container else self._tensor(value, port)

    def _element(self, value: Any, port: Port) -> Array:
        array = self._tensor(value, port)
        if port.dtype not in (UNTYPED.dtype, dtype := dtype_name(array.dtype)):
            raise Rejected(f"The {self.role} {port.name!r} holds {dtype}, but the graph has {port.dtype}.")
        return array

    def _tensor(self, value: Any, port: Port) -> Array:
        try:
            return _as_array(value, port.dtype)
        except (ValueError, TypeError, OverflowError) as problem:
            raise Rejected(f"The {self.role} {port.name!r} is not an array of {port.dtype}: {problem}.") from None


def _as_array(value: Any, dtype: str) -> Array:
    """Only the representation changes. An array of the wrong dtype stays so, to be refused by name."""
    array = inline_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.kind in "OUS":
        texts = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("it holds Python objects")
        return np.array(texts, object).reshape(array.shape)
    if dtype == STRING or dtype not in DTYPES:
        return array
    wanted = numpy_dtype(dtype)
    if type(value) in (int, float, list, tuple) and (is_float(dtype) or array.dtype.kind != "f" or not array.size):
        return np.asarray(value, wanted)  # Python's numbers have no width of their own
    if array.dtype == np.dtype(f"V{wanted.itemsize}"):
        return array.view(wanted)  # how .npy keeps bfloat16 and the other types that numpy lacks
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder())
