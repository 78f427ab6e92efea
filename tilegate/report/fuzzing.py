"""What a run of the fuzzer counted and found."""

from collections import Counter
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel, Field

from tilegate.report.model import Verdict
from tilegate.report.text import counted

TALLY_FILE = "fuzz.json"
# The files in a failure's folder.
FILES = MODEL, INPUTS, REPORT, REPRODUCER = "model.onnx", "model-inputs.npz", "report.json", "reproducer.zip"


class Failure(BaseModel):
    """The graphs that failed in one way."""

    verdict: Verdict = Field(description="`failed`, or `error` if tilegate or a device broke.")
    summary: str = Field(description="Of the smallest graph.")
    target: str
    nodes: int
    graphs: int = 1
    tune_for_inputs: bool = Field(True, description="The option under which its graph fails.")
    job: str | None = Field(None, description="In a campaign: the check of its graph.")
    muted: str | None = Field(None, description="Why it is known, if it is muted.")


class Tally(BaseModel):
    verdicts: Counter[str] = Field(default_factory=Counter, description="Graphs, by verdict.")
    seconds: float = 0
    ops: Counter[str] = Field(default_factory=Counter, description="The graphs that had each op.")
    attributes: Counter[str] = Field(default_factory=Counter, description="Likewise, by `Op.attribute`.")
    changed: Counter[str] = Field(default_factory=Counter, description="The graphs that each pass changed.")
    failures: dict[str, Failure] = Field({}, description="By the name of their cause.")
    refusal: str | None = Field(None, description="Why the latest graph that was rejected was.")

    @property
    def graphs(self) -> int:
        return self.verdicts.total()

    @property
    def unmuted(self) -> dict[str, Failure]:
        return {name: failure for name, failure in self.failures.items() if failure.muted is None}

    @property
    def verdict(self) -> Verdict:
        """A run that could judge no graph has not passed."""
        if found := {failure.verdict for failure in self.unmuted.values()}:
            return "failed" if "failed" in found else "error"
        return "passed" if self.verdicts["passed"] or self.verdicts["failed"] else "rejected"

    @property
    def summary(self) -> str:
        if self.verdict == "rejected":
            return f"None of {counted(self.graphs, 'graph')} could be judged. {self.refusal or ''}".rstrip()
        verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in self.verdicts.most_common())
        found = counted(len(self.unmuted), "distinct failure") if self.unmuted else "No failure"
        muted = f", besides {count:,} muted" if (count := len(self.failures) - len(self.unmuted)) else ""
        return f"{found}{muted}, in {counted(self.graphs, 'graph')} ({verdicts})."

    @classmethod
    def total(cls, parts: Iterable["Tally"]) -> Self:
        whole = cls()
        for part in parts:
            whole.seconds += part.seconds
            whole.refusal = part.refusal or whole.refusal
            for counts in ("verdicts", "ops", "attributes", "changed"):
                getattr(whole, counts).update(getattr(part, counts))
            for name, failure in part.failures.items():
                earlier = whole.failures.get(name)
                graphs = failure.graphs + (earlier.graphs if earlier else 0)
                whole.failures[name] = (earlier or failure).model_copy(update={"graphs": graphs})
        return whole
