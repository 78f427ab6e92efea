"""Other people's passes, and the forms of their snapshots. These names are all that a new format needs."""

from tilegate.adapters.formats import Format
from tilegate.checks.registry import Place
from tilegate.checks.snapshot import Snapshot
from tilegate.frontends.inputs import Port, Signature
from tilegate.frontends.source import Imported
from tilegate.runtimes import NoAnswer, Runtime, Unimplemented

__all__ = ["Format", "Imported", "NoAnswer", "Place", "Port", "Runtime", "Signature", "Snapshot", "Unimplemented"]
