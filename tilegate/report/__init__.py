"""The report of a check, and its renderings."""

from tilegate.report.model import (
    EXIT_CODES,
    Blame,
    Finding,
    Numerics,
    PassReport,
    Progress,
    Report,
    Status,
    Verdict,
)

__all__ = ["EXIT_CODES", "Blame", "Finding", "Numerics", "PassReport", "Progress", "Report", "Status", "Verdict"]
