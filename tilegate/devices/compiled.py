"""The part that every driver of generated C shares: the sources, and the files that the program reads and writes."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from tilegate.codegen import write_inputs, write_sources
from tilegate.codegen.tensors import read_tensors, write_tensors
from tilegate.devices.bench import Exited
from tilegate.devices.driver import Answer, Bench, Broken, Call, Driver, Faulted, Session, Unsupported
from tilegate.devices.order import Order, Part
from tilegate.errors import Rejected
from tilegate.frontends.source import Arrays
from tilegate.ir import Module
from tilegate.ir.dtypes import Array

# How the runtime and the sanitizers say that the program did wrong, as opposed to the device falling over.
_FAULT = re.compile(r"^fault: (.*)|^SUMMARY: (\w+Sanitizer: .*)|(runtime error: .*)", re.MULTILINE)
_FOLDER = re.compile(r"(?<!\S)/\S*/")  # where a source file was built, which is gone by now


class CompiledDriver(Driver):
    """A device that runs the generated C."""

    @abstractmethod
    def build(self, bench: Bench) -> None:
        """Make `program` from the sources in the bench's folder, and bring it and `weights.bin` to the device."""

    @abstractmethod
    def execute(self, bench: Bench, files: Sequence[str], stdout: Path) -> None:
        """Bring these files of the bench's folder to the device, and there run `./program weights.bin FILES`."""

    def load(self, order: Order, part: Part, bench: Bench) -> Session:
        try:
            write_sources(part.module, order.target, bench.folder)
        except Rejected as reason:
            raise Unsupported(str(reason)) from None
        self.build(bench)
        return _Program(self, part.module, bench)


class _Program(Session):
    """A built program that is on its device."""

    def __init__(self, driver: CompiledDriver, module: Module, bench: Bench) -> None:
        self.driver, self.module, self.bench = driver, module, bench

    def run(self, input_sets: Sequence[Arrays]) -> list[Answer]:
        results, names = self._execute(input_sets), self.module.output_names
        answers = (_take(results, len(names) + 1) for _ in input_sets)
        return [Answer(dict(zip(names, outputs, strict=True)), seconds.item()) for *outputs, seconds in answers]

    def replay(self, inputs: Arrays, calls: Sequence[Call]) -> list[list[Array]]:
        write_tensors(self.bench.folder / "model.bin", (result for call in calls for result in call.results))
        results = self._execute([inputs], "model.bin")
        return [_take(results, len(call.results)) for call in calls]

    def _execute(self, input_sets: Sequence[Arrays], *files: str) -> Iterator[Array]:
        write_inputs(self.module, input_sets, self.bench.folder / "inputs.bin")
        results = self.bench.folder / "outputs.bin"
        try:
            self.driver.execute(self.bench, ["inputs.bin", *files], results)
            return iter(read_tensors(results))
        except Exited as ended:
            if fault := _FAULT.search(ended.output):
                raise Faulted(_FOLDER.sub("", fault[fault.lastindex or 0])) from None
            raise
        except Rejected as reason:
            raise Broken(f"Its answer cannot be read. {reason}") from None


def _take(results: Iterator[Array], count: int) -> list[Array]:
    if len(taken := list(islice(results, count))) < count:
        raise Broken("Its answer stops short")
    return taken
