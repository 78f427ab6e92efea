"""Runs a module at any level, unrolls a machine program into instructions, and times those."""

from tilegate.simulator.binding import bind
from tilegate.simulator.errors import ExecutionError
from tilegate.simulator.functional.interpreter import Host, Interpreter, Mode, no_host
from tilegate.simulator.functional.kernel import Observer

__all__ = ["ExecutionError", "Host", "Interpreter", "Mode", "Observer", "bind", "no_host"]
