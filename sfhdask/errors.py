"""Errors that a user can act on. The command line prints them without a traceback.

A message names an option by its flag, as in "Correct --omega-m". Outside the command line, that
reads as the keyword which a call takes: "Correct `omega_m`".
"""

import contextlib
import difflib
import re
import threading
from collections.abc import Collection, Iterable, Iterator

_ON_COMMAND_LINE = threading.Event()  # not a context variable, since Dask's threads must see it

# Quoted text is the user's own, and a command between backticks is meant as a command.
_FLAG = re.compile(
    r"""`[^`]*`|(?<!\w)'[^'\n]*'|"[^"\n]*"
    |(?<![^\s(])--(?P<name>[a-z][a-z0-9]*(?:-[a-z0-9]+)*)(?![\w=/-]|\.\w)
    (?:\ (?P<key>\w+)=(?:'(?P<quoted>[^']*)'|(?P<bare>[^\s,]*\w))
      |\ (?P<word>N|\d+(?:\.\d+)?|histories|population)\b)?""",
    re.VERBOSE,
)
_SWITCHES = {
    *("allow_partial", "catalog_units", "centrals", "disrupted", "extrapolate"),
    *("keep_flagged", "light_cone", "main_only", "overwrite"),
}


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """While a command runs, messages keep their flags."""
    _ON_COMMAND_LINE.set()
    try:
        yield
    finally:
        _ON_COMMAND_LINE.clear()


def as_asked(message: str) -> str:
    """A message in the terms in which the user asked: flags in a command, keywords in Python."""
    return message if _ON_COMMAND_LINE.is_set() else _FLAG.sub(_as_keyword, message)


def _as_keyword(flag: re.Match[str]) -> str:
    if not flag["name"]:
        return flag[0]
    name, word = flag["name"].replace("-", "_"), flag["word"]
    if flag["key"]:
        return f"`{name}={ {flag['key']: flag['quoted'] or flag['bare']} }`"
    if word:
        return f"`{name}={word!r}`" if word.islower() else f"`{name}={word}`"
    if name == "dry_run":
        return "`sfhdask.dry_run`"
    if name.startswith("no_"):
        return f"`{name.removeprefix('no_')}=False`"
    return f"`{name}=True`" if name in _SWITCHES else f"`{name}`"


class _Worded(Exception):
    def __str__(self) -> str:
        return as_asked(super().__str__())


class SfhdaskError(_Worded, ValueError):
    """Bad input. The message names the file or variable, the cause and the remedy."""


class NotApplicableError(SfhdaskError):
    """The data cannot support this analysis. A run records the reason and goes on."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows. No code is at fault, so a traceback would only bury the reason."""
        return [f"{type(self).__name__}: {self}"]


class MissingVariableError(NotApplicableError):
    """The dataset lacks a variable that the analysis needs."""


class TooFewGalaxiesError(NotApplicableError):
    """The selection is empty, or too small for the analysis."""


class DamagedStoreError(SfhdaskError):
    """A part of a store is missing or fails its checksum."""


class SfhdaskWarning(_Worded, UserWarning):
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
