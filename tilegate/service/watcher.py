"""Wakes the requests that wait for a job or a batch. One thread asks the database, however many they are.

It polls on Postgres too. LISTEN does not pass through a pooler, NOTIFY makes every commit that uses it take one global
lock, and SQLite would need the poll anyway.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from fastapi import HTTPException, Request
from sqlalchemy.exc import SQLAlchemyError

from tilegate.store.jobs.activity import Activity, Mark

# Most jobs that are waited for are short, so the poll is quicker for a while after a waiter has come.
EAGER_PAUSE, EAGER_SECONDS, PAUSE = 0.025, 1.0, 0.1
# A job's end is stamped by its worker's clock, and may be committed late. Reading every watched id makes up for both.
SWEEP_SECONDS = 3.0
OUTAGE_PAUSE = 1.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class _Waiter:
    is_wanted: Callable[[Mark], bool]
    woken: Future[bool] = field(default_factory=Future)


class Watcher:
    """Its thread runs only while someone waits."""

    def __init__(self, activity: Activity, closing: threading.Event) -> None:
        self.activity, self.closing = activity, closing
        self._lock = threading.Lock()
        self._waiters: dict[str, set[_Waiter]] = {}
        self._doubtful: set[str] = set()  # ids that may have changed without being among the active ones
        self._is_polling = False
        self._eager_until = 0.0

    async def until_ended(self, id_: str, request: Request, seconds: float) -> None:
        await self._until(id_, _Waiter(lambda mark: mark.has_ended), request, seconds)

    async def until_changed(self, id_: str, known: Mark, request: Request) -> bool:
        return await self._until(id_, _Waiter(lambda mark: mark != known), request, None)

    async def _until(self, id_: str, waiter: _Waiter, request: Request, seconds: float | None) -> bool:
        """Wait for a wanted mark. Return False if first the time is up, the client leaves or the server stops."""
        woken = asyncio.wrap_future(waiter.woken)
        left: asyncio.Future[Any] = asyncio.create_task(_disconnection(request))
        self._add(id_, waiter)
        try:
            await asyncio.wait([woken, left], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
            return woken.done() and woken.result()
        finally:
            left.cancel()
            self._remove(id_, waiter)

    def _add(self, id_: str, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters.setdefault(id_, set()).add(waiter)
            self._doubtful.add(id_)
            self._eager_until = time.monotonic() + EAGER_SECONDS
            if not self._is_polling:
                self._is_polling = True
                threading.Thread(target=self._poll, name="watcher", daemon=True).start()

    def _remove(self, id_: str, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters[id_].remove(waiter)
            if not self._waiters[id_]:
                del self._waiters[id_]

    def _poll(self) -> None:
        sweep_at = time.monotonic() + SWEEP_SECONDS
        while True:
            time.sleep(EAGER_PAUSE if time.monotonic() < self._eager_until else PAUSE)
            with self._lock:
                self._is_polling = bool(self._waiters)
                if not self._is_polling:
                    return
                doubtful, self._doubtful = self._doubtful, set()
                if time.monotonic() > sweep_at:
                    doubtful, sweep_at = set(self._waiters), time.monotonic() + SWEEP_SECONDS
            if self.closing.is_set():
                self._dismiss_all()
            else:
                self._wake(self._marks(doubtful))

    def _marks(self, doubtful: set[str]) -> dict[str, Mark]:
        try:
            marks = self.activity.lately()
            return marks | self.activity.of(doubtful - marks.keys())
        except SQLAlchemyError as problem:  # waiters ride out an outage, and a sweep finds what it hid
            log.warning("cannot look for changes: %s", problem)
        except Exception:  # were this thread to end, no waiter would ever be woken again
            log.exception("the search for changes broke")
        self.closing.wait(OUTAGE_PAUSE)
        return {}

    def _wake(self, marks: dict[str, Mark]) -> None:
        with self._lock:
            for id_ in marks.keys() & self._waiters.keys():
                if marks[id_].state == "running":  # if it is requeued or parked, it just drops out of the active ones
                    self._doubtful.add(id_)
                for waiter in self._waiters[id_]:
                    if not waiter.woken.done() and waiter.is_wanted(marks[id_]):
                        waiter.woken.set_result(True)

    def _dismiss_all(self) -> None:
        with self._lock:
            for waiter in (each for waiters in self._waiters.values() for each in waiters if not each.woken.done()):
                waiter.woken.set_result(False)


async def _disconnection(request: Request) -> None:
    with suppress(HTTPException):  # a body, which these routes ignore, may be past its limit
        while (await request.receive())["type"] != "http.disconnect":
            pass
