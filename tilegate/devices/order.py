"""A work order: all that a device needs to run a checked program and be judged, and its form as one file.

The file is a zip archive of JSON and raw bytes. Reading it runs nothing.
"""

import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from tilegate import ir
from tilegate.errors import Rejected
from tilegate.frontends.onnx.files import external_files
from tilegate.frontends.source import Arrays, Imported
from tilegate.ir.dtypes import STRING, dtype_name, numpy_dtype
from tilegate.targets import Target
from tilegate.util import archives

FORMAT = "tilegate-order-1"


@dataclass(frozen=True)
class Sample:
    """One input set, and what the model made of it."""

    index: int
    inputs: Arrays
    outputs: Arrays
    cycles: int | None = None


@dataclass(frozen=True)
class Part:
    """One machine program, with the input sets that it serves."""

    module: ir.Module
    samples: Sequence[Sample]
    tensors: Mapping[str, str] = field(default_factory=dict)  # the graph's inner tensors, and the values holding them
    imported: Imported | None = None  # the checked graph before any pass, for a device that compiles it itself


@dataclass(frozen=True)
class Order:
    target: Target
    parts: Sequence[Part]
    tolerances: Mapping[str, float]  # `t` for each float output, which counts only if it is fixed
    fixed_tolerance: bool = False  # the user chose it, in place of the noise
    graph: Path | bytes | None = None  # the submitted ONNX model, if another runtime can be held to it

    def save(self, path: str | PathLike[str]) -> None:
        with archives.create(path, compress=False) as archive:
            writer = _Writer(archive)
            index = {
                "format": FORMAT,
                # An older agent refuses a key that it does not know, so none is written that the target does not use.
                "target": self.target.model_dump(mode="json", exclude_defaults=True),
                "parts": [writer.part(number, part) for number, part in enumerate(self.parts)],
                "tolerances": dict(self.tolerances),
                "fixed_tolerance": self.fixed_tolerance,
                "graph": None if self.graph is None else writer.graph(self.graph),
            }
            archive.writestr("order.json", json.dumps(index))


@contextmanager
def open_order(path: str | PathLike[str]) -> Iterator[Order]:
    """Read the order in a file. Its weights are mapped from a temporary folder, which lasts as long as the block."""
    with tempfile.TemporaryDirectory(prefix="tilegate-order-") as name:
        try:
            with archives.Archive(path) as archive:
                archive.unpack(Path(name))
            order = _Reader(Path(name)).order()
        except (archives.BadArchive, OSError, ir.Malformed, ValueError, LookupError, TypeError) as problem:
            raise Rejected(f"{Path(path).name} is not a work order that this tilegate can read: {problem}") from None
        yield order


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive

    def part(self, number: int, part: Part) -> dict[str, Any]:
        self.module(part.module, f"program-{number}.json")
        samples = [
            {"index": s.index, "inputs": self.value(s.inputs), "outputs": self.value(s.outputs), "cycles": s.cycles}
            for s in part.samples
        ]
        index: dict[str, Any] = {"samples": samples, "tensors": dict(part.tensors)}
        if (imported := part.imported) is not None:
            self.module(imported.module, f"imported-{number}.json")
            index["imported"] = {"unordered": dict(imported.unordered), "spectra": list(imported.spectra)}
        return index

    def module(self, module: ir.Module, name: str) -> None:
        with tempfile.TemporaryDirectory() as folder:
            ir.save(module, Path(folder, name))
            for file in Path(folder).iterdir():
                self.archive.write(file, file.name)

    def graph(self, graph: Path | bytes) -> str:
        if isinstance(graph, bytes):
            self.archive.writestr("graph/model.onnx", graph)
            return "model.onnx"
        for name in (graph.name, *external_files(graph)):
            self.archive.write(graph.parent / name, f"graph/{name}")
        return graph.name

    def value(self, value: Any) -> Any:
        """Encode a tensor, or one of the host's sequences, maps and optionals of them."""
        match value:
            case dict():
                return {"items": [[self.value(key), self.value(item)] for key, item in value.items()]}
            case list() | tuple():
                return [self.value(item) for item in value]
            case np.generic():
                return value.item()
            case np.ndarray() if dtype_name(value.dtype) == STRING:
                return {"dtype": STRING, "shape": value.shape, "text": value.ravel().tolist()}
            case np.ndarray():
                name = f"tensor-{len(self.archive.filelist)}"
                self.archive.writestr(name, value.tobytes())
                return {"dtype": dtype_name(value.dtype), "shape": value.shape, "file": name}
        return value


class _Reader:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def order(self) -> Order:
        index = json.loads((self.folder / "order.json").read_bytes())
        archives.require_version(index["format"], FORMAT)
        target = Target.model_validate_json(json.dumps(index["target"]))
        parts = [self.part(number, part) for number, part in enumerate(index["parts"])]
        graph = index["graph"] and self.folder / "graph" / Path(index["graph"]).name
        return Order(target, parts, index["tolerances"], index["fixed_tolerance"], graph)

    def part(self, number: int, part: dict[str, Any]) -> Part:
        samples = [
            Sample(each["index"], self.value(each["inputs"]), self.value(each["outputs"]), each["cycles"])
            for each in part["samples"]
        ]
        imported = None
        if facts := part.get("imported"):
            module = ir.load(self.folder / f"imported-{number}.json")
            imported = Imported(module, tensors=part["tensors"], unordered=facts["unordered"], spectra=facts["spectra"])
        return Part(ir.load(self.folder / f"program-{number}.json"), samples, part["tensors"], imported)

    def value(self, value: Any) -> Any:
        match value:
            case {"items": items}:
                return {key: self.value(item) for key, item in items}
            case {"shape": shape, "text": text}:
                return np.array(text, object).reshape(shape)
            case {"dtype": dtype, "shape": shape, "file": name}:
                return np.frombuffer((self.folder / Path(name).name).read_bytes(), numpy_dtype(dtype)).reshape(shape)
            case list():
                return [self.value(item) for item in value]
        return value
