"""One check's view of the cache.

Only what was found sound is ever kept. So a finding never comes from here, and a miss costs nothing but time.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from tilegate.cache.encoding import decode, encode
from tilegate.cache.keys import NoDigest, digest_of
from tilegate.cache.storage import Storage
from tilegate.util.children import Launcher, die_with_parent

MAX_ENTRY_BYTES = 32 << 20
PATIENCE = 20  # a second process is given up on once it has taken this many times as long as the first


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

    def entry(self, kind: Kind, depends_on: Callable[[], object]) -> Entry:
        """Look a result up. `depends_on` gives all that could change it, and may raise `NoDigest`."""
        if not self.is_on:
            return Entry()
        try:
            key = digest_of(self.scope, kind.name, depends_on())
        except NoDigest:
            return Entry()
        content = self._read(key)
        value = decode(key, content) if content else None
        if value is not None and key not in self._new:
            self._reused[key] = kind
        return Entry(value, partial(self._keep, key, kind))

    @contextmanager
    def ahead(self, work: Callable[[], object], is_worth_it: bool = True) -> Iterator[None]:
        """Do some of the work that comes after this block on a second core, while the block runs.

        A forked copy of this process does it, and hands back nothing but its new entries. So the caller still does
        that work itself, in order, and finds most of it known. Whatever befalls the copy changes no result.
        """
        with ExitStack() as stack:
            child, began = None, time.monotonic()
            if self.has_two_cores and is_worth_it:
                launcher = Launcher(multiprocessing.get_context("fork"))
                with suppress(OSError):
                    child = stack.enter_context(launcher.start(partial(self._work_ahead, work)))
            yield
            with suppress(EOFError, OSError):
                if child and child.pipe.poll(PATIENCE * (time.monotonic() - began + 1)):
                    self._new |= child.pipe.recv()

    def save(self) -> None:
        """Write what is new. Raises `OSError`."""
        if self.storage:
            new = {key: content for key, (_, content) in self._new.items() if content}
            self.storage.write({key: each for key, each in new.items() if len(each) <= MAX_ENTRY_BYTES}, self._reused)

    def counts(self) -> dict[Kind, tuple[int, int]]:
        """Count, for each kind that there was, the results that earlier checks gave, and those that this one made."""
        reused, made = list(self._reused.values()), [kind for kind, _ in self._new.values()]
        return {kind: (reused.count(kind), made.count(kind)) for kind in Kind if kind in reused or kind in made}

    def _read(self, key: str) -> bytes | None:
        if key in self._new:
            return self._new[key][1]
        return self.storage.read(key) if self.storage else None

    def _keep(self, key: str, kind: Kind, value: Any) -> None:
        self._new[key] = kind, encode(key, value)

    def _work_ahead(self, work: Callable[[], object], pipe: Connection) -> None:
        # It ends as a copy must: with no traceback, and without flushing or cleaning up what the original owns.
        try:
            die_with_parent()
            self.has_two_cores, known = False, set(self._new)
            work()
            pipe.send({key: each for key, each in self._new.items() if key not in known})
        finally:
            os._exit(0)


NO_CACHE = Cache()
