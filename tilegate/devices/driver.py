"""What a driver implements. It only runs things: `trial` compares, repeats and blames."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilegate.devices.bench import Bench, Broken
from tilegate.devices.order import Order, Part
from tilegate.frontends.source import Arrays
from tilegate.ir import Op
from tilegate.ir.dtypes import Array
from tilegate.ir.sizes import Bindings
from tilegate.options import Precision

__all__ = [
    "Answer",
    "Bench",
    "Broken",
    "Call",
    "Driver",
    "Faulted",
    "GraphSession",
    "Identity",
    "Refused",
    "Session",
    "Unsupported",
]


class Unsupported(Exception):
    """No device of this kind can run this program, however healthy it is."""


class Faulted(Exception):
    """The device ran the program, and stopped it for doing something wrong."""


class Refused(Exception):
    """The device's own compiler refused a sound graph, or crashed on it."""

    def __init__(self, reason: str, crashed: bool = False) -> None:
        super().__init__(reason)
        self.crashed = crashed


class Identity(NamedTuple):
    device: str
    toolchain: str


@dataclass(frozen=True)
class Answer:
    outputs: Arrays
    seconds: float
    fallback: Sequence[str] = ()  # nodes that ran on the CPU in the device's stead
    taken: Collection[str] | None = None  # nodes that the device ran, if that is not simply all the others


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
        """Run the program, and return an answer for each input set. Raises `Broken`, `Faulted` or `Refused`."""

    def replay(self, inputs: Arrays, calls: Sequence[Call]) -> Sequence[Sequence[Array | None]]:
        """Return each call's results, when every call reads the model's values and not the device's own.

        A result that the device cannot show is None.
        """
        raise Unsupported("its driver cannot run one kernel at a time")


class GraphSession(Session):
    """A session that runs the submitted graph through the device's own compiler, and so has none of our kernels."""

    @abstractmethod
    def run_showing(self, inputs: Arrays, tensors: Collection[str]) -> Answer:
        """Run the graph, and give among the outputs as many of these inner tensors as the device can show."""


class Driver(ABC):
    name: str
    description: str = ""
    labels: Sequence[str] = ()  # what else a job may ask for it by
    target: str = "default"  # what its health check is compiled for
    finds_faults: bool = False  # it watches the program run, so is given even one that failed its checks
    precision: Sequence[Precision] = ()  # the types that it computes in, where they are coarser than the graph's
    min_share: float = 0.9  # of the MACs that it must run itself, and not leave to the CPU

    @abstractmethod
    def identify(self, bench: Bench) -> Identity:
        """Say what the device and its toolchain are. Raises `Broken` if either is not there."""

    @abstractmethod
    def load(self, order: Order, part: Part, bench: Bench) -> Session:
        """Build one of the order's programs. Raises `Unsupported`, `Refused` or `Broken`."""

    def reset(self, bench: Bench) -> None:  # noqa: B027  (a process that has ended needs none)
        """Bring the device back after a hang or a crash."""
