"""One check's view of the cache.

Only what was found sound is ever kept. So a finding never comes from here, and a miss costs nothing but time.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tilegate.cache.encoding import decode, encode
from tilegate.cache.keys import NoDigest, digest_of
from tilegate.cache.storage import Storage
from tilegate.util.children import Launcher, die_with_parent

MAX_ENTRY_BYTES = 32 << 20


class Kind(StrEnum):
    """What is kept, in the report's words."""

    PLANS = "tile plans"
    WITNESS = "witness runs"
    NOISE = "noise bounds"
    CALLS = "kernel calls"
    COMPARISONS = "comparisons"
    PROOFS = "kernel proofs"
    SIZE_RUNS = "runs at other sizes"
    WHOLE_RUNS = "whole runs"


@dataclass(frozen=True)
class Entry:
    """The place of one result. `value` is None unless it is known."""

    value: Any = None
    keep: Callable[[Any], None] = lambda value: None


class Cache:
    """`scope` stands for all that every result depends on. With `has_two_cores`, work can be done `ahead`."""

    def __init__(self, storage: Storage | None = None, scope: object = None, has_two_cores: bool = False) -> None:
        self.storage, self.scope, self.has_two_cores = storage, digest_of(scope), has_two_cores
        self.is_on = storage is not None or has_two_cores
        self._reused: dict[str, Kind] = {}
        self._new: dict[str, tuple[Kind, bytes | None]] = {}
        self._exchange: Path | None = None  # a folder, while there is a second process

    def entry(self, kind: Kind, depends_on: Callable[[], object]) -> Entry:
        """Look a result up. `depends_on` gives all that could change it, and may raise `NoDigest`."""
        if not self.is_on:
            return Entry()
        try:
            key = digest_of(self.scope, kind.name, depends_on())
        except NoDigest:
            return Entry()
        if key in self._new:
            value = _decoded(key, self._new[key][1])
        elif (value := _decoded(key, self.storage.read(key) if self.storage else None)) is not None:
            self._reused[key] = kind
        elif (value := _decoded(key, content := self._handed_over(key))) is not None:
            self._new[key] = kind, content
        return Entry(value, partial(self._keep, key, kind))

    @contextmanager
    def ahead(self, work: Callable[[], object], is_worth_it: bool = True) -> Iterator[None]:
        """Work through this block from its other end on a second core, while the block runs.

        A forked copy of this process does that, and the two share nothing but their new entries. The caller still does
        all the work itself, in order, and never waits. So whatever befalls the copy changes no result.
        """
        with ExitStack() as stack:
            if self.has_two_cores and is_worth_it:
                stack.callback(setattr, self, "_exchange", self._exchange)
                with suppress(OSError):
                    self._exchange = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tilegate-")))
                    launcher = Launcher(multiprocessing.get_context("fork"))
                    stack.enter_context(launcher.start(partial(self._work_ahead, work)))
            yield

    def save(self) -> None:
        """Write what is new. Raises `OSError`."""
        if self.storage:
            new = {key: content for key, (_, content) in self._new.items() if content}
            self.storage.write({key: each for key, each in new.items() if len(each) <= MAX_ENTRY_BYTES}, self._reused)

    def counts(self) -> dict[Kind, tuple[int, int]]:
        """Count, for each kind that there was, the results that earlier checks gave, and those that this one made."""
        reused, made = list(self._reused.values()), [kind for kind, _ in self._new.values()]
        return {kind: (reused.count(kind), made.count(kind)) for kind in Kind if kind in reused or kind in made}

    def _handed_over(self, key: str) -> bytes | None:
        """Read what the other process has made. An entry that it is still writing fails its checksum."""
        with suppress(OSError):
            return (self._exchange / key).read_bytes() if self._exchange else None
        return None

    def _keep(self, key: str, kind: Kind, value: Any) -> None:
        self._new[key] = kind, (content := encode(key, value))
        if self._exchange and content:
            with suppress(OSError):
                (self._exchange / key).write_bytes(content)

    def _work_ahead(self, work: Callable[[], object], _: Connection) -> None:
        # It ends as a copy must: with no traceback, and without flushing or cleaning up what the original owns.
        try:
            die_with_parent()
            self.has_two_cores = False
            tempfile.tempdir = str(self._exchange)  # which goes with it, wherever it is stopped
            work()
        finally:
            os._exit(0)


def _decoded(key: str, content: bytes | None) -> Any:
    return decode(key, content) if content else None


NO_CACHE = Cache()
