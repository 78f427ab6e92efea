"""Reads the TOML file that describes a board or an execution provider."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from tilegate.devices.board import Board, Commands
from tilegate.devices.driver import Driver
from tilegate.devices.providers import provider_driver
from tilegate.devices.providers.driver import TIMEOUT_SECONDS
from tilegate.options import Precision
from tilegate.util import toml
from tilegate.util.validation import validate

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}$")]
Precisions = Annotated[list[Precision], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class _Described(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Name
    description: str = ""
    labels: list[Name] = []
    target: str = "default"
    precision: Precisions | None = None  # None leaves the driver's own


class _BoardFile(_Described):
    commands: Commands
    timeout_seconds: float = Field(600, gt=0, allow_inf_nan=False)

    def driver(self, folder: Path) -> Driver:
        return Board(self.commands, self.timeout_seconds, folder)


class _ProviderFile(_Described):
    provider: str
    options: dict[str, str] = {}
    library: str | None = None
    min_share: float = Field(Driver.min_share, gt=0, le=1)
    timeout_seconds: float = Field(TIMEOUT_SECONDS, gt=0, allow_inf_nan=False)

    def driver(self, folder: Path) -> Driver:
        library = None if self.library is None else folder / self.library
        driver = provider_driver(self.name, self.provider, self.options, library, self.timeout_seconds)
        driver.min_share = self.min_share
        return driver


def read_device(path: Path) -> Driver:
    """Make the driver that a device file describes."""
    what = f"The device file {path}"
    table = {"name": path.stem} | toml.read(path, what)
    kind: type[_ProviderFile | _BoardFile] = _ProviderFile if "provider" in table else _BoardFile
    file = validate(kind, table, what)
    driver = file.driver(path.absolute().parent)
    driver.name, driver.description = file.name, file.description
    driver.labels, driver.target = file.labels, file.target
    if file.precision is not None:
        driver.precision = file.precision
    return driver
