"""The exceptions that mean "this input cannot be checked", as opposed to "tilegate broke"."""


class Rejected(Exception):
    """The input is unreadable, unsupported or too large. The message names the cause, for the user."""


class PastLimit(Rejected):
    """The input is past a stated limit on work, so no other runtime, and no other size, is tried on it."""
