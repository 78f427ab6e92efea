"""What a job was asked to do: written by the API, read by a worker."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from tilegate.options import CheckOptions
from tilegate.util.times import in_utc, read_time

Kind = Literal["check", "trace", "upload", "reduce", "sources", "fuzz"]
HISTORY_KINDS = ("check", "trace", "upload")  # the others say nothing new of a commit
MAX_FILES = 1000
MAX_BATCH = 10_000
MAX_PRIORITY = 1000
# Stored requests are compared as text. These options are written only if given, so that one stored without them, by an
# earlier release, is still the same request when it is sent again.
WRITTEN_IF_GIVEN = ("precision", "probes", "ranges", "tune_for_inputs", "parents", "replaces", "optimise")
LATER_FIELDS = ("report", "details", "checked", "share")  # of a request: written only if given, likewise
ANSWER_OPTIONS = {*CheckOptions.model_fields, "pipeline"}  # the others are labels, or say when and where it runs


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _trimmed(text: str) -> str:
    return text.strip() or text


def _read_time(given: object) -> object:
    return read_time(given) if isinstance(given, str | int | float) and not isinstance(given, bool) else given


# Short enough for a Postgres index even at four bytes a character.
Label = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_without_nul)]
# Where work is sent, since a stray space must not start a project. A query takes a name as it is stored.
Destination = Annotated[Label, AfterValidator(_trimmed)]
Prose = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(_without_nul)]
Time = Annotated[datetime, BeforeValidator(_read_time), AfterValidator(in_utc)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$", description="The SHA-256 of a file's content.")]
Priority = Annotated[
    int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Higher runs sooner, among its project's jobs.")
]


class JobOptions(CheckOptions):
    """The options of a check, and the labels that its job is found by."""

    project: Destination = "default"
    name: Label | None = Field(None, description="The graph's file name, unless given.")
    branch: Label | None = None
    commit: Label | None = None
    parent: Label | None = Field(None, description="The commit's first parent. History is ordered by it.")
    commit_time: Time | None = Field(None, description="Orders the commits whose parents do not.")
    priority: Priority = 0
    target: Label = Field("default", description="A built-in target. Send any other as the `target` part.")
    fresh: bool = Field(False, description="Reuse no earlier report, and leave the cache alone.")
    pipeline: Label | None = Field(None, description="A pipeline that the operator installed.")
    devices: list[Label] = Field([], max_length=32, description="Also run on a device of each name or label.")
    device_seconds: float = Field(600, gt=0, le=7 * 86400, description="How long to wait for each device to be free.")
    parents: list[Label] = Field([], max_length=64, description="All the commit's parents, in order, as for a merge.")
    replaces: Label | None = Field(None, description="The id of a job of the same build, which then no longer counts.")

    @property
    def all_parents(self) -> list[str]:
        return list(dict.fromkeys([self.parent, *self.parents] if self.parent else self.parents))

    @property
    def unwritten(self) -> set[str]:
        return {name for name in WRITTEN_IF_GIVEN if getattr(self, name) == getattr(_DEFAULTS, name)}

    def of_check(self) -> CheckOptions:
        return CheckOptions(**self.model_dump(include=set(CheckOptions.model_fields)))


_DEFAULTS = JobOptions()


def confined(name: str) -> str:
    """Return the normal form of a relative path that stays inside its folder. Raises `ValueError` for any other."""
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
    model_config = ConfigDict(extra="forbid")

    name: Annotated[str, AfterValidator(confined)]
    digest: Digest


Uploads = Annotated[list[Upload], Field(max_length=MAX_FILES)]


class Contents(BaseModel):
    """The options and files of a job. The store reads a stored request as this, which judges little."""

    options: JobOptions = JobOptions()
    graph: Upload | None = None
    snapshots: Uploads = []
    weights: Uploads = []
    inputs: Uploads = []
    expected: Uploads = []
    target: Upload | None = None
    report: Upload | None = Field(None, description="A report that was made elsewhere, in place of a graph.")
    details: Upload | None = Field(None, description="That report's `details.zip`.")
    checked: Digest | None = Field(None, description="Stands for what that report is of, so that a retry is known.")

    @property
    def folder(self) -> list[Upload]:
        """The files that lie together, and may name each other."""
        return [*([self.graph] if self.graph else self.snapshots), *self.weights]

    @property
    def digests(self) -> set[str]:
        files = (*self.folder, *self.inputs, *self.expected, self.target, self.report, self.details)
        return {each.digest for each in files if each}

    @property
    def name(self) -> str:
        return self.options.name or (self.graph.name[-255:] if self.graph else "trace")

    @property
    def target_name(self) -> str:
        return self.target.name[-255:] if self.target else self.options.target

    @property
    def bisects(self) -> bool:
        """Whether it asks for only the first passes, and so says nothing of the rest."""
        return self.options.pass_limit is not None

    @property
    def identity(self) -> str:
        """A hash that two requests share if they ask the same thing, whatever their labels."""
        return _hash(self._facts() | {"devices": sorted(set(self.options.devices))})

    def _facts(self) -> dict[str, Any]:
        named = bool(self.snapshots or self.weights)  # a lone graph is the same under any name, and a snapshot is not
        elsewhere = {"checked": self.checked or self.report.digest} if self.report else {}
        return elsewhere | {
            "folder": sorted((each.name if named else "", each.digest) for each in self.folder),
            "graph": self.graph and self.graph.digest,
            "inputs": [each.digest for each in self.inputs],
            "expected": [each.digest for each in self.expected],
            "target": self.target.digest if self.target else self.options.target,
            "options": self.options.model_dump(include=ANSWER_OPTIONS - self.options.unwritten),
        }


class JobSpec(Contents):
    """A job whose files the service holds already. It has a graph, snapshots, or a report made elsewhere."""

    model_config = ConfigDict(extra="forbid")

    @property
    def _subjects(self) -> tuple[object, ...]:
        return self.graph, self.snapshots, self.report

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if sum(map(bool, self._subjects)) != 1:
            raise ValueError("needs either a graph or snapshots, or else a report")
        if (self.details or self.checked) and not self.report:
            raise ValueError("`details` and `checked` go with a report")
        if self.report and (self.weights or self.inputs or self.expected):
            raise ValueError("a report takes no weights, inputs or expected outputs")
        require_distinct(upload.name for upload in self.folder)
        return self


class BatchSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: Label | None = None
    jobs: list[JobSpec] = Field(min_length=1, max_length=MAX_BATCH, fail_fast=True)

    @model_validator(mode="after")
    def _is_one_build(self) -> Self:
        if len({(job.options.project, job.options.branch, job.options.commit) for job in self.jobs}) > 1:
            raise ValueError("its jobs must all have the same project, branch and commit")
        requests = Counter((job.name, job.target_name, job.identity) for job in self.jobs)
        [((name, target, _), count)] = requests.most_common(1)
        if count > 1:
            raise ValueError(f"{count} equal jobs are named {name!r} on {target!r}, so one would hide the others")
        return self


class Drawing(BaseModel):
    """The graphs that a campaign draws, and where it checks them."""

    targets: list[Label] = Field(["default"], min_length=1, max_length=32, description="They take turns.")
    ops: list[Label] = Field([], max_length=300, description="Draw only these ONNX ops.")
    dtypes: list[Label] = Field([], max_length=32, description="Draw only these types.")
    mute: dict[Label, Prose] = Field({}, max_length=200, description="Known failures, by name, with the reason.")


class Share(Drawing):
    """The graphs of a campaign that one job checks, by their numbers."""

    start: int
    stop: int


class JobRequest(JobSpec):
    kind: Kind = "check"
    seconds: float | None = None  # the budget of a reduction or a share
    share: Share | None = None

    @property
    def _subjects(self) -> tuple[object, ...]:
        return *super()._subjects, self.share

    @classmethod
    def of(cls, spec: JobSpec) -> "JobRequest":
        return cls.model_construct(**dict(spec), kind="upload" if spec.report else "check" if spec.graph else "trace")

    def as_stored(self) -> str:
        unused: dict[str, Any] = {name: True for name in LATER_FIELDS if getattr(self, name) is None}
        return self.model_dump_json(exclude=unused | {"options": self.options.unwritten})

    def fingerprint(self, compiler: str) -> str | None:
        """Hash all that the report depends on. None if that includes a device, the clock or the sender's word."""
        if self.options.devices or self.kind in ("reduce", "upload", "fuzz"):
            return None
        return _hash(self._facts() | {"compiler": compiler, "kind": self.kind})


def _hash(facts: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
