"""What a driver implements. It only runs things: `trial` compares, repeats and blames."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilegate.devices.bench import Bench, Broken
from tilegate.devices.order import Order, Part
from tilegate.frontends.source import Arrays
from tilegate.ir import Op
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import Bindings

__all__ = ["Answer", "Bench", "Broken", "Call", "Driver", "Faulted", "Identity", "Session", "Unsupported"]


class Unsupported(Exception):
    """No device of this kind can run this program, however healthy it is."""


class Faulted(Exception):
    """The device ran the program, and stopped it for doing something wrong."""


class Identity(NamedTuple):
    device: str
    toolchain: str


@dataclass(frozen=True)
class Answer:
    outputs: Arrays
    seconds: float
    fallback: Sequence[str] = ()  # nodes that ran on the CPU in the device's stead


@dataclass(frozen=True)
class Call:
    """One call of a kernel, and its results in the model."""

    op: Op
    results: Sequence[Array]
    sizes: Bindings


class Session(ABC):
    """One program, ready to run on one device. It is not used again once the driver has loaded another."""

    @abstractmethod
    def run(self, input_sets: Sequence[Arrays]) -> list[Answer]:
        """Run the program, and return an answer for each input set. Raises `Broken` or `Faulted`."""

    def replay(self, inputs: Arrays, calls: Sequence[Call]) -> Sequence[Sequence[Array | None]]:
        """Return each call's results, when every call reads the model's values and not the device's own.

        A result that the device cannot show is None.
        """
        raise Unsupported("its driver cannot run one kernel at a time")


class Driver(ABC):
    name: str
    description: str = ""
    labels: Sequence[str] = ()  # what else a job may ask for it by
    target: str = "default"  # what its health check is compiled for
    finds_faults: bool = False  # it watches the program run, so is given even one that failed its checks

    @abstractmethod
    def identify(self, bench: Bench) -> Identity:
        """Say what the device and its toolchain are. Raises `Broken` if either is not there."""

    @abstractmethod
    def load(self, order: Order, part: Part, bench: Bench) -> Session:
        """Build one of the order's programs. Raises `Unsupported` or `Broken`."""

    def reset(self, bench: Bench) -> None:  # noqa: B027  (a process that has ended needs none)
        """Bring the device back after a hang or a crash."""
