"""The sanitizers, which judge a machine program at the sizes of one run, on every schedule at once.

Each rule is declared beside the code that detects it, and `program` runs them all.
"""

from tilegate.checks.sanitizers.conflicts import NOT_FULLY_WRITTEN
from tilegate.checks.sanitizers.program import races_in, sanitize

__all__ = ["NOT_FULLY_WRITTEN", "races_in", "sanitize"]
