"""Qualcomm's Hexagon NPU (HTP): on a Snapdragon the chip, and on x86-64 the simulator that comes with its compiler."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tilegate.devices.driver import Bench, Identity
from tilegate.devices.providers.driver import SUFFIX, TIMEOUT_SECONDS, Provider
from tilegate.devices.providers.isolation import Settings

QNN = "QNN"
_HTP = "QnnHtp.dll" if sys.platform == "win32" else "libQnnHtp.so"
# A Snapdragon 8 Gen 3. Told of no chip, the simulator computes in float32, which the chip does not.
_SIMULATED_CHIP = {"soc_model": "57", "htp_arch": "75"}


class Qnn(Provider):
    """The QNN provider, on the HTP unless the options name another backend."""

    description = "The graph itself, through Qualcomm's compiler, on a Hexagon NPU or on x86-64 its simulator."
    remedy = "Install tilegate[qnn]."

    def __init__(
        self,
        name: str = "qnn-htp",
        options: Mapping[str, str] = {},
        library: Path | None = None,
        seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        super().__init__(name, QNN, options, library, seconds)
        backend = options.get("backend_type") or Path(options.get("backend_path", _HTP)).name
        self.is_htp = "htp" in backend.lower()
        self.is_simulated = self.is_htp and platform.machine().lower() in ("x86_64", "amd64")
        if self.is_htp:
            self.precision = ("float16", "int8")

    def identify(self, bench: Bench) -> Identity:
        found = super().identify(bench)
        if not self.is_htp:
            return found
        options = self.settings().options
        chip = ", ".join(f"{key} {options[key]}" for key in _SIMULATED_CHIP if key in options)
        kind = "Qualcomm's simulator of the Hexagon NPU" if self.is_simulated else "Hexagon NPU"
        return found._replace(device=f"{kind}{f' ({chip})' if chip else ''}, on {platform.machine()}")

    def settings(self) -> Settings:
        settings, options = super().settings(), dict(self.options)
        if self.is_htp:
            options.setdefault("enable_htp_fp16_precision", "1")
        if self.is_simulated and not options.keys() & _SIMULATED_CHIP.keys():
            options |= _SIMULATED_CHIP
        if "backend_type" not in options:
            options["backend_path"] = _beside(settings.library, options.get("backend_path", _HTP))
        return replace(settings, options=options)


def provider_driver(
    name: str,
    provider: str,
    options: Mapping[str, str] = {},
    library: Path | None = None,
    seconds: float = TIMEOUT_SECONDS,
) -> Provider:
    """Make the driver for a provider's name."""
    if provider.removesuffix(SUFFIX) == QNN:
        return Qnn(name, options, library, seconds)
    return Provider(name, provider, options, library, seconds)


def _beside(library: Path | None, backend: str) -> str:
    """Give the full path of a backend that lies beside the plug-in, where the system's loader would not look."""
    if library is not None and (library.parent / backend).is_file():
        return str(library.parent / backend)
    return backend
