"""The files of IR before and after each pass. Run as a module, it rewrites the `after` files: `make pass-examples`.

An example is `tests/passes/examples/<pass>/<case>.before.ir`, or `.before.onnxtxt` for `import`. It is compiled
for the target that its module names, or else for `tiny`. A case named `…-at-O0` runs at that level, and one named
`unchanged-…` shows what the pass must leave alone.
"""

from dataclasses import dataclass
from pathlib import Path

import onnx.parser

from tilegate import compile_graph
from tilegate.ir import parse_text, to_text
from tilegate.passes import STANDARD
from tilegate.pipeline import Context
from tilegate.targets import builtin

FOLDER = Path(__file__).parents[1] / "passes" / "examples"
IMPORT = "import"
PASSES = {step.name: step for step in STANDARD.leaves()}


@dataclass(frozen=True)
class Example:
    before_file: Path

    def __str__(self):
        return f"{self.pass_name}/{self.case}"

    @property
    def pass_name(self):
        return self.before_file.parent.name

    @property
    def case(self):
        return self.before_file.name.partition(".")[0]

    @property
    def after_file(self):
        return self.before_file.with_name(f"{self.case}.after.ir")

    @property
    def is_no_op(self):
        return self.case.startswith("unchanged-")

    @property
    def opt_level(self):
        return 0 if self.case.endswith("-at-O0") else 1

    @property
    def target(self):
        named = None if self.pass_name == IMPORT else self.before().target
        return named or "tiny"

    def before(self):
        parse = onnx.parser.parse_model if self.pass_name == IMPORT else parse_text
        return parse(self.before_file.read_text(encoding="utf-8"))

    def after(self):
        return parse_text(self.after_file.read_text(encoding="utf-8"))

    def run_pass(self):
        """The text of what the pass, alone and unchecked, makes of `before`."""
        if self.pass_name == IMPORT:
            return to_text(compile_graph(self.before(), until=IMPORT, target=self.target))
        context = Context(builtin(self.target), self.opt_level)
        return to_text(context.run(PASSES[self.pass_name], self.before()))


EXAMPLES = [Example(path) for path in sorted(FOLDER.glob("*/*.before.*"))]


def rewrite_after_files():
    for example in EXAMPLES:
        example.after_file.write_text(example.run_pass(), encoding="utf-8")


if __name__ == "__main__":
    rewrite_after_files()
