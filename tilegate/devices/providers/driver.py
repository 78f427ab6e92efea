"""The driver of an execution provider, whether it is built into ONNX Runtime or is a plug-in."""

import platform
from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from tilegate.devices.driver import Bench, Broken, Driver, Identity, Session, Unsupported
from tilegate.devices.order import Order, Part
from tilegate.devices.providers.isolation import Settings
from tilegate.devices.providers.sessions import OnCpu, OnProvider
from tilegate.frontends.onnx.files import ModelFile
from tilegate.frontends.onnx.sessions import CPU

SUFFIX = "ExecutionProvider"
TIMEOUT_SECONDS = 3600.0


class Provider(Driver):
    """Runs the graph on a provider. A plug-in is found by its `library`, or else by the name of its package."""

    description = "The graph itself, on ONNX Runtime's CPU provider. `onnxruntime:NAME` names another."
    remedy = "Install its plug-in package, or a build of ONNX Runtime that has it."

    def __init__(
        self,
        name: str = "onnxruntime",
        provider: str = CPU,
        options: Mapping[str, str] = {},
        library: Path | None = None,
        seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        self.name = name
        self.provider = provider.removesuffix(SUFFIX) + SUFFIX
        self.options = dict(options)
        self.library = library
        self.seconds = seconds

    def identify(self, bench: Bench) -> Identity:
        import onnxruntime

        toolchain = f"ONNX Runtime {onnxruntime.__version__}"
        library = self.settings().library
        if library and self.library is None and (package := self._package()):
            toolchain += f", {package.__name__.replace('_', '-')} {getattr(package, '__version__', '')}".rstrip()
        elif library:
            toolchain += f", {library.name}"
        return Identity(f"{self.provider}, on {platform.machine()}", toolchain)

    def load(self, order: Order, part: Part, bench: Bench) -> Session:
        if order.graph is None:
            raise Unsupported("It runs only ONNX models, and only those that draw no random numbers.")
        file = ModelFile(order.graph)
        return OnCpu(file, self.options) if self.provider == CPU else OnProvider(file, self.settings(), bench)

    def settings(self) -> Settings:
        """Say how the provider is started. Raises `Broken` if it is not installed."""
        return Settings(self.provider, self.options, self._library(), self.seconds)

    def _library(self) -> Path | None:
        """Find the plug-in's library, or return None for a provider that is built in."""
        import onnxruntime

        if self.library is not None:
            if not self.library.is_file():
                raise Broken(f"There is no library {self.library}")
            return self.library
        if self.provider in (available := onnxruntime.get_available_providers()):
            return None
        if package := self._package():
            return Path(package.get_library_path())
        raise Broken(f"There is no {self.provider} here, only {', '.join(available)}. {self.remedy}")

    def _package(self) -> ModuleType | None:
        """Import the plug-in's package. By ONNX Runtime's convention, it only says where the library is."""
        short = self.provider.removesuffix(SUFFIX).lower()
        for name in (f"onnxruntime_{short}", f"onnxruntime_ep_{short}"):
            if name.isidentifier() and find_spec(name) and hasattr(package := import_module(name), "get_library_path"):
                return package
        return None
