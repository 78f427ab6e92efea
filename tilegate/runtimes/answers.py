"""Runs a runtime on several input sets, in a forked copy of this process if a crash would otherwise end the check."""

import multiprocessing
import os
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from tilegate.frontends.source import Arrays
from tilegate.runtimes.runtime import NoAnswer, Runtime
from tilegate.util import children

Answer = Arrays | NoAnswer


def answers_of(runtime: Runtime, input_sets: Sequence[Arrays]) -> list[Answer]:
    """Return the outputs for each set, or why there are none. The runtime is loaded once, and again after a crash."""
    answers: list[Answer] = []
    if runtime.may_crash and _may_fork():
        runtime.warm_up()
        with suppress(OSError):  # there is no room for another process
            while waiting := input_sets[len(answers) :]:
                answers += _until_a_crash(runtime, waiting)
    return [*answers, *_answers(runtime, input_sets[len(answers) :])]


def _answers(runtime: Runtime, input_sets: Sequence[Arrays]) -> Iterator[Answer]:
    if not input_sets:
        return
    try:
        with runtime.load() as run:
            for inputs in input_sets:
                try:
                    yield run(inputs)
                except NoAnswer as refusal:
                    yield refusal.with_traceback(None)
    except NoAnswer as refusal:
        yield from [refusal.with_traceback(None)] * len(input_sets)


def _until_a_crash(runtime: Runtime, input_sets: Sequence[Arrays]) -> list[Answer]:
    answers: list[Answer] = []
    launcher = children.Launcher(multiprocessing.get_context("fork"))
    with launcher.start(partial(_send_answers, runtime, input_sets)) as child:
        try:
            while len(answers) < len(input_sets):
                answers.append(pickle.loads(child.receive()))
        except children.NoAnswer as cause:
            answers.append(NoAnswer(str(cause)))
    return answers


def _send_answers(runtime: Runtime, input_sets: Sequence[Arrays], pipe: Connection) -> None:
    # It ends as a copy must: with no traceback, and without flushing or cleaning up what the original owns.
    try:
        children.die_with_parent()
        for answer in _answers(runtime, input_sets):
            pipe.send(answer)
    finally:
        os._exit(1)


def _may_fork() -> bool:
    """A caller's other threads may hold the runtime's locks, and a pool's worker is allowed no children."""
    is_alone = all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate())
    return sys.platform == "linux" and is_alone and not multiprocessing.current_process().daemon
