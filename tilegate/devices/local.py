"""Devices that are a process on this machine: the host's own processor, and RISC-V under QEMU."""

import os
import platform
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilegate.devices.compiled import CompiledDriver
from tilegate.devices.driver import Bench, Broken, Identity

BUILD_SECONDS = 900
RUN_SECONDS = 3600

# The runtime is the same for every program and takes longest to compile, so its objects are kept, by build command.
_RUNTIMES: dict[tuple[str, ...], dict[str, bytes]] = {}


@dataclass(frozen=True)
class Mode:
    """One way to build and run the C program on this machine."""

    name: str
    description: str
    threads: bool = False
    sanitizers: str = ""
    compiler: str = ""  # by default $CC, or else cc
    emulator: str = ""
    packages: str = "gcc make"  # Debian's


MODES = (
    Mode("host", "The C program, built with the system's compiler."),
    Mode("host-threads", "The same, with a thread for each pipe of each core, and real flags.", threads=True),
    Mode("host-asan", "`host` under AddressSanitizer and UBSan.", sanitizers="address,undefined"),
    Mode("host-tsan", "`host-threads` under ThreadSanitizer.", threads=True, sanitizers="thread"),
    Mode(
        "qemu-riscv64",
        "The C program, cross-compiled for RISC-V and run under QEMU.",
        compiler="riscv64-linux-gnu-gcc",
        emulator="qemu-riscv64",
        packages="gcc-riscv64-linux-gnu libc6-dev-riscv64-cross qemu-user make",
    ),
)


class Local(CompiledDriver):
    """The driver that runs the C program as a process here."""

    def __init__(self, mode: Mode) -> None:
        self.mode, self.name, self.description = mode, mode.name, mode.description
        self.compiler = shlex.split(mode.compiler or os.environ.get("CC") or "cc")
        self.finds_faults = bool(mode.sanitizers)

    def identify(self, bench: Bench) -> Identity:
        mode = self.mode
        for tool in filter(None, [self.compiler[0], "make", mode.emulator]):
            if shutil.which(tool) is None:
                raise Broken(f"{tool} is not installed. On Debian: apt install {mode.packages}")
        host = f"{platform.machine()} {platform.system()} {platform.release()}"
        device = f"{_version(bench, [mode.emulator])}, on {host}" if mode.emulator else host
        return Identity(device, _version(bench, self.compiler))

    def build(self, bench: Bench) -> None:
        mode = self.mode
        settings = {
            "CC": shlex.join(self.compiler),
            "THREADS": "1" if mode.threads else "",
            "SANITIZE": mode.sanitizers,
            "LDFLAGS": "-static" if mode.emulator else "",
        }
        command = ("make", *(f"{name}={value}" for name, value in settings.items() if value))
        for name, content in _RUNTIMES.get(command, {}).items():
            (bench.folder / name).write_bytes(content)
        bench.run("build", command, BUILD_SECONDS)
        objects = (file for file in bench.folder.glob("*.o") if file.stem not in ("program", "kernels"))
        _RUNTIMES[command] = {file.name: file.read_bytes() for file in objects}

    def execute(self, bench: Bench, files: Sequence[str], stdout: Path) -> None:
        emulator = [self.mode.emulator] if self.mode.emulator else []
        bench.run("run", [*emulator, "./program", "weights.bin", *files], RUN_SECONDS, stdout)


def _version(bench: Bench, tool: Sequence[str]) -> str:
    return Bench(bench.folder).run("version", [*tool, "--version"], 60).partition("\n")[0]
