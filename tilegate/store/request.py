"""What a job was asked to do: written by the API, read by a worker."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from tilegate.options import CheckOptions
from tilegate.store.blobs import DIGEST


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


# Short enough for a Postgres index even at four bytes a character.
Label = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_without_nul)]


class JobOptions(CheckOptions):
    """The options of a check, and the labels that its job is found by."""

    project: Label = "default"
    name: Label | None = Field(None, description="The graph's file name, unless given.")
    branch: Label | None = None
    commit: Label | None = None
    target: Label = Field("default", description="A built-in target. Send any other as the `target` part.")
    fresh: bool = Field(False, description="Never answer with an earlier job's report.")

    def of_check(self) -> CheckOptions:
        return CheckOptions(**self.model_dump(include=set(CheckOptions.model_fields)))


def confined(name: str) -> str:
    """The normal form of a relative path that stays inside its folder. Raises `ValueError` for any other."""
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or "\\" in name or "\0" in name:
        raise ValueError(f"{name!r} is not a relative path that stays inside the graph's folder")
    if len(name.encode()) > 512 or any(len(part.encode()) > 255 for part in path.parts):
        raise ValueError(f"the file name {name[:40]!r}… is too long")
    return str(path)


def require_distinct(names: Iterable[str]) -> None:
    """Raise `ValueError` unless files of these names can all lie in one folder."""
    files: set[PurePosixPath] = set()
    folders: set[PurePosixPath] = set()
    for name in names:
        path = PurePosixPath(name)
        if path in files or path in folders or not files.isdisjoint(path.parents):
            raise ValueError(f"{name!r} collides with the name of the graph or of other weights")
        files.add(path)
        folders.update(path.parents)


class Upload(BaseModel):
    name: Annotated[str, AfterValidator(confined)]
    digest: str = Field(pattern=DIGEST)


class JobRequest(BaseModel):
    options: JobOptions
    graph: Upload
    weights: list[Upload] = []
    inputs: list[Upload] = []
    expected: list[Upload] = []
    target: Upload | None = None

    @model_validator(mode="after")
    def _fits_in_one_folder(self) -> Self:
        require_distinct(upload.name for upload in [self.graph, *self.weights])
        return self
