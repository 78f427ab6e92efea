"""The functional model: it runs a module at any level, and a machine program through real byte tiers."""

from tilegate.simulator.binding import bind
from tilegate.simulator.interpreter import Interpreter
from tilegate.simulator.stop import Stopped

__all__ = ["Interpreter", "Stopped", "bind"]
