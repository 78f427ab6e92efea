"""Reads the TOML file that describes a board or an execution provider."""

import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tilegate.devices.board import Board, Commands
from tilegate.devices.driver import Driver
from tilegate.devices.providers import Provider
from tilegate.errors import Rejected

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,63}$")]


class _Described(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Name
    description: str = ""
    labels: list[Name] = []
    target: str = "default"


class _BoardFile(_Described):
    commands: Commands
    timeout_seconds: float = Field(600, gt=0, allow_inf_nan=False)

    def driver(self, folder: Path) -> Driver:
        return Board(self.commands, self.timeout_seconds, folder)


class _ProviderFile(_Described):
    provider: str
    options: dict[str, str] = {}

    def driver(self, folder: Path) -> Driver:
        return Provider(self.name, self.provider, self.options)


def read_device(path: Path) -> Driver:
    try:
        table = {"name": path.stem} | tomllib.loads(path.read_text(encoding="utf-8"))
        file = (_ProviderFile if "provider" in table else _BoardFile).model_validate(table)
    except OSError as problem:
        raise Rejected(f"The device file {path} cannot be read: {problem.strerror}.") from None
    except ValidationError as problem:
        faults = (f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in problem.errors())
        raise Rejected(f"The device file {path} is wrong. {'; '.join(faults)}.") from None
    except ValueError as problem:
        raise Rejected(f"The device file {path} is not TOML: {problem}.") from None
    driver = file.driver(path.absolute().parent)
    driver.name, driver.description, driver.labels, driver.target = (
        file.name,
        file.description,
        file.labels,
        file.target,
    )
    return driver
