"""The pass manager, its hooks and its cached analyses. It knows no particular pass and no particular check."""

from tilegate.pipeline.analyses import Analysis, analysis, use_def
from tilegate.pipeline.instruments import PassLimit, Snapshots, Timing
from tilegate.pipeline.manager import Context, Halt, Instrument, Pass, PassSequence, StandIn

__all__ = [
    "Analysis",
    "Context",
    "Halt",
    "Instrument",
    "Pass",
    "PassLimit",
    "PassSequence",
    "Snapshots",
    "StandIn",
    "Timing",
    "analysis",
    "use_def",
]
