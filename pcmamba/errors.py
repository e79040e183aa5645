"""Faults that the user can mend. The command line shows them as one message."""

from collections.abc import Iterable
from difflib import get_close_matches


class PcmError(Exception):
    """Bad input. The message names the file or option, the cause and the remedy."""

    exit_status = 1


class UsageError(PcmError):
    """A wrong option, name or setting."""

    exit_status = 2


def unknown(what: str, name: str, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not one of `choices`; it suggests the nearest."""
    choices = list(choices)
    nearest = get_close_matches(name, choices, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices)}."
    return UsageError(f"Unknown {what} '{name}'. {hint}")
