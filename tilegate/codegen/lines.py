"""C source, a statement at a time."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

WIDTH = 120
INDENT = "    "

_DECLARATION = re.compile(r"\s*const \w+ \*?(\w+) = ")


class Lines:
    """The lines of a C file, and the depth at which the next one goes."""

    def __init__(self, *lines: str) -> None:
        self.lines, self.depth = list(lines), 0

    def add(self, line: str = "") -> None:
        self.lines.append(INDENT * self.depth + line if line else "")

    def call(self, function: str, *arguments: object) -> None:
        """Add a call as a statement. A long one breaks between its arguments."""
        rows = [f"{INDENT * self.depth}{function}({arguments[0]}"]
        for argument in arguments[1:]:
            if len(f"{rows[-1]}, {argument});") > WIDTH:
                rows[-1] += ","
                rows.append(f"{INDENT * (self.depth + 2)}{argument}")
            else:
                rows[-1] += f", {argument}"
        self.lines.append("\n".join(rows) + ");")

    @contextmanager
    def block(self, head: str, end: str = "") -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.add(f"{head} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.add("}" + end)

    @contextmanager
    def function(self, name: str, *parameters: str) -> Iterator[None]:
        """Add a function, whose body the block writes.

        Constants that nothing reads are left out and idle parameters are marked, so that no compiler warns.
        """
        with self.block(f"{name}({', '.join(parameters)})"):
            start = len(self.lines)
            yield
            kept, read = [], Counter[str]()
            for line in reversed(self.lines[start:]):
                if not (declared := _DECLARATION.match(line)) or read[declared[1]]:
                    kept.append(line)
                    read.update(_words(line))
            idle = [f"(void){name}" for name in (_words(each)[-1] for each in parameters) if not read[name]]
            if idle:
                kept.append(f"{INDENT}{', '.join(idle)};")
            self.lines[start:] = reversed(kept)
        self.add()

    def __str__(self) -> str:
        return "\n".join(self.lines).rstrip() + "\n"


def _words(line: str) -> list[str]:
    return re.findall(r"\w+", line.partition("/*")[0])
