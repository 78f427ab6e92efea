"""A run that could not go on, and where it was."""

from tilegate.ir import Function, Op
from tilegate.ops import Trap

# What numpy and the size arithmetic raise when a program is wrong in a way that no rule saw, or rules were off.
PROGRAM_ERRORS = (Trap, ValueError, LookupError, TypeError, ArithmeticError, AttributeError, RecursionError)


class Stopped(Exception):
    def __init__(self, problem: Exception, function: Function, op: Op) -> None:
        super().__init__(str(problem) if isinstance(problem, Trap) else f"cannot run: {problem!r}")
        self.rule = problem.rule if isinstance(problem, Trap) else "op-cannot-run"
        self.function, self.op = function, op
        self.origin = op.origin  # each call on the way out fills its slots
