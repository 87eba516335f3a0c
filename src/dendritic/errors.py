"""Failures that a user can act on. They are shown as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

# As a log record's `extra`: the console shows this text once, however many jobs say it.
ONCE = {"once": True}


class DendriticError(Exception):
    pass


class Diverged(DendriticError):
    """Training stopped being finite. Repeating it would give the same result."""


class Outdated(DendriticError):
    """An earlier release trained the run, and this one would train it otherwise."""


def choices_hint(given: str, choices: Iterable[str]) -> str:
    listed = list(choices)
    close = get_close_matches(given, listed, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"Choices: {', '.join(listed)}"


def counted(count: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"
