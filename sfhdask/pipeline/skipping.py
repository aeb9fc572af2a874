"""Let a notebook or script go on past what its catalogue cannot support, as a run does."""

import contextlib
from collections.abc import Iterator

from sfhdask.errors import NotApplicableError


@contextlib.contextmanager
def skip_if_unsupported() -> Iterator[None]:
    """Leave a ``with`` block, and print why, if the data cannot support what it asks for.

    That is so where a variable, a step or the volume is missing, or the galaxies are too few.
    Any other error is raised as usual.

    Examples
    --------
    >>> with sfhdask.skip_if_unsupported():
    ...     fits = sfhdask.fit_lognormal(sfhdask.mock_catalog(100, only="population"))
    Skipped. The catalogue has no histories, only population. ...
    """
    try:
        yield
    except NotApplicableError as error:
        print(f"Skipped. {error}")
