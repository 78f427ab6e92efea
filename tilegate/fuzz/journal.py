"""A run's folder: how far it has come, its tally, and a folder for each failure."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from tilegate.errors import Rejected
from tilegate.report.encoding import as_json
from tilegate.report.fuzzing import TALLY_FILE, Tally


class Journal(BaseModel):
    """Graphs are numbered. All before `next` have been checked, but for those in `left`."""

    plan: str
    next: int = 0
    left: dict[int, int] = {}  # by the number that a series ends before: the number to go on from
    aliases: dict[str, str] = {}  # causes that turned out, once reduced, to be another
    tally: Tally = Tally()

    @classmethod
    def open(cls, folder: Path, plan: str, resume: bool) -> Self:
        path = folder / TALLY_FILE
        if not path.exists():
            return cls(plan=plan)
        if not resume:
            raise Rejected(f"{folder} holds an earlier run. Go on with it by --resume, or give another folder.")
        try:
            journal = cls.model_validate_json(path.read_bytes())
        except ValidationError:
            raise Rejected(f"{path} is damaged, so the run cannot be resumed. Give another folder.") from None
        if journal.plan != plan:
            raise Rejected(f"The run in {folder} had another seed, subject or limits. Resume it with the same flags.")
        return journal

    def save(self, folder: Path) -> None:
        draft = folder / f".{TALLY_FILE}"
        draft.write_text(as_json(self, indent=1) + "\n", encoding="utf-8")
        draft.replace(folder / TALLY_FILE)


@contextmanager
def draft_in(folder: Path) -> Iterator[Path]:
    """Give a hidden, empty folder, which goes unless it is published."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=folder) as parent:
        (draft := Path(parent, "case")).mkdir()
        yield draft


def publish(draft: Path, destination: Path) -> None:
    if destination.exists():
        shutil.rmtree(destination)
    draft.replace(destination)
