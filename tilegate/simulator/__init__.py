"""The functional model: it runs a module at any level, and a machine program through real byte tiers."""

from tilegate.simulator.binding import bind
from tilegate.simulator.errors import Stopped
from tilegate.simulator.functional.interpreter import Interpreter

__all__ = ["Interpreter", "Stopped", "bind"]
