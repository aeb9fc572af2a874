"""A database dump: CSV between lines that say whether the query finished."""

import re
from collections.abc import Collection
from pathlib import Path

from sfhdask.errors import SfhdaskError
from sfhdask.sources.tables.options import FileOptions
from sfhdask.sources.tables.text import TextTable, decoded, first_lines

_FAILURES = (b"TIMED OUT", b"SQLEXCEPTION")
_FAILURE_LINE = re.compile(rb"[^\r\n]*(?:%b)[^\r\n]*" % b"|".join(_FAILURES))
_UNCLOSED = re.compile(rb"\d\s+#OK\s+#SQL")  # a dump's rows, and then the next one's preamble


class Dump(TextTable):
    def __init__(self, path: Path, expected: Collection[str], options: FileOptions) -> None:
        self._allow_partial = options.allow_partial
        opening = [line.strip() for line in decoded(first_lines(str(path))[:3])]
        if opening and "error" in opening[0].lower():
            raise SfhdaskError(
                f"{path} is a failed query: {' '.join(opening)[:200]}. Run it again."
            )
        self._needs_closing = any(line.startswith("#OK") for line in opening)
        super().__init__(path, options.form(expected))

    def _tidy(self, text: bytes) -> bytes:
        # A search for one rare letter is many times quicker than one for the words.
        if b"T" in text and any(failure in text for failure in _FAILURES):
            self._incomplete("it says that the query timed out or failed")
            text = _FAILURE_LINE.sub(b"", text)
        if b"Q" in text and _UNCLOSED.search(text):
            self._incomplete("one of the dumps joined in it lacks its closing #OK")
        return text

    def _ending(self, text: bytes) -> bytes:
        if not self._needs_closing or re.search(rb"#OK\W*$", text[-100:]):
            return text
        self._incomplete("it lacks the closing #OK, so it may be cut short")
        return text[: text.rfind(b"\n") + 1]  # the last line may have lost digits

    def _incomplete(self, cause: str) -> None:
        if not self._allow_partial:
            raise SfhdaskError(
                f"{self.path} is incomplete: {cause}. Run the query again in smaller pieces, or "
                "read what is there with --allow-partial."
            )
