"""Making up for dead workers and lost messages. Every worker does this, so none of them is special."""

import logging

from tilegate.store.store import Store

log = logging.getLogger(__name__)


def reconcile(store: Store, idle_slots: int) -> None:
    if reaped := store.jobs.reap():
        log.warning("took back %d job(s) whose lease ran out", reaped)
    store.lab.reap()
    # No more messages than this worker could act on itself, or they would pile up behind a long queue.
    for _ in range(min(idle_slots, store.jobs.count_queued())):
        store.broker.wake()
    store.broker.sweep()
