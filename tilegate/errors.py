"""The one exception that means "this input cannot be checked", as opposed to "tilegate broke"."""


class Rejected(Exception):
    """The input is unreadable, unsupported or too large. The message names the cause, for the user."""
