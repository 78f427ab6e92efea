"""How a job's pages refer to each other: by address in the service, and by fragment in a single file."""

from dataclasses import dataclass, field
from typing import Protocol

from tilegate.report.html.rendering import address


class Links(Protocol):
    """The addresses of a job's pages. None stands for a page that is not there."""

    def tab(self, name: str) -> str: ...

    def step(self, position: int) -> str: ...

    def finding(self, position: int, number: int) -> str: ...

    def function(self, position: int, name: str, start: int | None = None, op: int | None = None) -> str | None: ...

    def memory(self, number: int) -> str | None: ...

    def schedule(self, number: int) -> str | None: ...

    def rule(self, name: str) -> str | None: ...


@dataclass(frozen=True)
class ServiceLinks:
    """Links between pages that the service serves."""

    path: str  # the job's
    prefix: str = ""  # before every path of the service

    @property
    def root(self) -> str:
        return self.prefix + self.path

    def tab(self, name: str) -> str:
        return self.root if name == "summary" else f"{self.root}/{name}"

    def step(self, position: int) -> str:
        return f"{self.root}/passes/{position}"

    def finding(self, position: int, number: int) -> str:
        return f"{self.step(position)}#finding-{position}-{number}"

    def function(self, position: int, name: str, start: int | None = None, op: int | None = None) -> str:
        return address(self.step(position), function=name, start=start, op=op) + ("" if op is None else "#op")

    def memory(self, number: int) -> str:
        return f"{self.root}/memory?map={number}"

    def schedule(self, number: int) -> str:
        return f"{self.root}/timeline?schedule={number}"

    def rule(self, name: str) -> str:
        return address(f"{self.prefix}/rules", name=name)


@dataclass(frozen=True)
class FileLinks:
    """Links within a single file."""

    maps: list[int] = field(default_factory=list)  # those that the file holds, the one for the tab first
    schedules: list[int] = field(default_factory=list)
    rules: list[str] = field(default_factory=list)

    def tab(self, name: str) -> str:
        return f"#{name}"

    def step(self, position: int) -> str:
        return f"#pass-{position}"

    def finding(self, position: int, number: int) -> str:
        return f"#finding-{position}-{number}"

    def function(self, position: int, name: str, start: int | None = None, op: int | None = None) -> None:
        return None

    def memory(self, number: int) -> str | None:
        return _fragment("memory", self.maps, number)

    def schedule(self, number: int) -> str | None:
        return _fragment("timeline", self.schedules, number)

    def rule(self, name: str) -> str | None:
        return f"#rule-{self.rules.index(name)}" if name in self.rules else None


def _fragment(tab: str, held: list[int], number: int) -> str | None:
    if number not in held:
        return None
    return f"#{tab}" if number == held[0] else f"#{tab}-{number}"
