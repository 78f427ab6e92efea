"""Asks the runtimes of one snapshot for its outputs, each at most once for an input set."""

from collections.abc import Sequence

from tilegate.cache import NO_CACHE, Cache, Entry, Kind
from tilegate.checks.numerics.input_sets import InputSet
from tilegate.checks.snapshot import Snapshot
from tilegate.frontends.source import Arrays
from tilegate.runtimes import NoAnswer, Runtime
from tilegate.runtimes.answers import answers_of


class Oracle:
    def __init__(self, snapshot: Snapshot, cache: Cache = NO_CACHE) -> None:
        self.snapshot, self.runtimes, self.cache = snapshot, list(snapshot.runtimes()), cache
        self._answers: dict[tuple[str, InputSet], Arrays | NoAnswer] = {}

    def consult(self, runtime: Runtime, input_sets: Sequence[InputSet]) -> None:
        """Load a runtime once for several input sets, and free it again."""
        entries = {each: self._entry(runtime, each) for each in input_sets if (runtime.name, each) not in self._answers}
        known = {each: dict(entry.value) for each, entry in entries.items() if entry.value is not None}
        self._answers.update(((runtime.name, each), answer) for each, answer in known.items())
        waiting = [each for each in entries if each not in known]
        answers = answers_of(runtime, [each.taken_by(self.snapshot) for each in waiting]) if waiting else []
        for each, answer in zip(waiting, answers, strict=True):
            self._answers[runtime.name, each] = answer
            if not isinstance(answer, NoAnswer):
                entries[each].keep(tuple(answer.items()))

    def _entry(self, runtime: Runtime, input_set: InputSet) -> Entry:
        inputs = input_set.taken_by(self.snapshot)
        return self.cache.entry(Kind.WITNESS, lambda: (runtime.name, self.snapshot.content_digest(), inputs))

    def answer(self, runtime: Runtime, input_set: InputSet) -> Arrays | NoAnswer:
        self.consult(runtime, [input_set])
        return self._answers[runtime.name, input_set]

    def named(self, name: str) -> Runtime | None:
        return next((runtime for runtime in self.runtimes if runtime.name == name), None)

    def has_an_answer(self, input_set: InputSet) -> bool:
        return self.first_to_answer(input_set) is not None

    def first_to_answer(self, input_set: InputSet) -> str | None:
        answering = (runtime for runtime in self.runtimes if not isinstance(self.answer(runtime, input_set), NoAnswer))
        return next((runtime.name for runtime in answering), None)

    @property
    def is_under_test(self) -> bool:
        return any(runtime.is_under_test for runtime in self.runtimes)

    @property
    def refusals(self) -> list[str]:
        """Say why each runtime that was asked could not run a set that is no probe."""
        refused = ((name, answer) for (name, each), answer in self._answers.items() if not each.probe)
        return [f"{name} could not run the graph: {why}" for name, why in refused if isinstance(why, NoAnswer)]
