"""Errors that a user can act on. The command line prints them without a traceback."""

import difflib
from collections.abc import Collection, Iterable


class SfhdaskError(ValueError):
    """Bad input. The message names the file or variable, the cause and the remedy."""


class NotApplicableError(SfhdaskError):
    """The data cannot support this analysis. A run records the reason and goes on."""


class MissingVariableError(NotApplicableError):
    """The dataset lacks a variable that the analysis needs."""


class TooFewGalaxiesError(NotApplicableError):
    """The selection is empty, or too small for the analysis."""


class DamagedStoreError(SfhdaskError):
    """A part of a store is missing or fails its checksum."""


class SfhdaskWarning(UserWarning):
    """The work goes on, but a user should know."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or else all of them."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {', '.join(by_lower_case.values())}."


def check_known(names: Iterable[str], known: Collection[str], problem: str) -> None:
    """Refuse the first name that is not known. ``problem`` is the message up to that name."""
    unknown = [name for name in names if name not in known]
    if unknown:
        raise SfhdaskError(f"{problem} {unknown[0]!r}. {suggest(str(unknown[0]), known)}")
