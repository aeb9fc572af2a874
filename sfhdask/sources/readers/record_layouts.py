"""The fields of a binary record: from a CSV list of them, or from a C struct."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfhdask.errors import SfhdaskError

_C_TYPES = {
    "char": "i1",
    "short": "<i2",
    "int": "<i4",
    "long": "<i8",
    "long long": "<i8",
    "float": "<f4",
    "double": "<f8",
}
# The array lengths of L-Galaxies 2020, with detailed enrichment and without.
_MACROS = [
    {"RNUM": 12, "SFH_NBIN": 20, "NUM_ELEMENTS": 11, "NUM_METAL_CHANNELS": channels}
    for channels in (3, 1)
]
_MEMBER = re.compile(rf"\b({'|'.join(_C_TYPES)})\s+(\w+)\s*((?:\[\s*\w+\s*\]\s*)*);")
_CSV_ROW = re.compile(
    rf"[^\w#]*(\w+)\W+({'|'.join(reversed(_C_TYPES))})\W+\d+(?:\.0+)?\W+(\w+)(?:\.0+)?\W*", re.I
)

Member = tuple[str, str, list[str]]  # name, C type, array lengths


@dataclass(frozen=True)
class Layout:
    """Records are packed, and an array of any shape is flattened."""

    dtype: np.dtype
    origin: str

    def __contains__(self, name: str) -> bool:
        return name in self.names

    @property
    def names(self) -> tuple[str, ...]:
        return self.dtype.names or ()

    @classmethod
    def declared(cls, declarations: Iterable[tuple[str, str]], origin: str) -> Layout:
        """From pairs of a C type and the names of that type, as in ("float", "Pos[3] Mvir")."""
        members = [
            (name, c_type, lengths)
            for c_type, names in declarations
            for name, *lengths in (re.findall(r"\w+", word) for word in names.split())
        ]
        return cls(_dtype(members, {}), origin)


def read_layouts(path: Path) -> list[Layout]:
    """What a layout file may mean: more than one layout if it leaves array lengths open."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    defined = {name: int(n) for name, n in re.findall(r"#\s*define\s+(\w+)\s+(\d+)", text)}
    struct = re.search(r"\bstruct\s+\w*\s*\{(.*?)\}", text, re.DOTALL)
    members = _struct_members(struct[1]) if struct else _csv_members(text, path)
    if not members:
        raise SfhdaskError(
            f"{path} is not a record layout. Give the build's L-Galaxies.h, or a CSV file with "
            "the name, C type, bytes and count of one field on each line."
        )
    try:
        dtypes = dict.fromkeys(_dtype(members, macros | defined) for macros in _MACROS)
    except KeyError as error:
        raise SfhdaskError(
            f"{path} uses the array length {error}. Add a line `#define {error.args[0]} N` with "
            "your build's value."
        ) from None
    except ValueError as error:
        raise SfhdaskError(f"{path} is not a record layout: {error}. Correct it.") from None
    return [Layout(dtype, f"the layout {path}") for dtype in dtypes]


def matching_layout(layouts: Sequence[Layout], record_size: int, path: Path) -> Layout:
    for layout in layouts:
        if layout.dtype.itemsize == record_size:
            missing = [name for name in ("Type", "SnapNum") if name not in layout]
            if missing:
                raise SfhdaskError(f"{layout.origin} lacks {missing[0]}. Check the layout.")
            return layout
    sizes = ", ".join(f"{layout.origin} has {layout.dtype.itemsize}" for layout in layouts)
    raise SfhdaskError(
        f"{path} has records of {record_size} bytes, but {sizes}. Give the layout of the build "
        "that wrote it with --layout. L-Galaxies 2020 needs L-Galaxies.h, since its CSV file "
        "leaves out the second axis of arrays."
    )


def _struct_members(body: str) -> list[Member]:
    code = re.sub(r"/\*.*?\*/|//[^\n]*", "", body, flags=re.DOTALL).replace("long long", "long")
    return [
        (name, c_type, re.findall(r"\w+", axes)) for c_type, name, axes in _MEMBER.findall(code)
    ]


def _csv_members(text: str, path: Path) -> list[Member]:
    """Titles, headers and empty rows are passed over."""
    members: list[Member] = []
    for number, line in enumerate(text.splitlines(), 1):
        if row := _CSV_ROW.fullmatch(" ".join(line.split())):
            members.append((row[1], row[2].lower(), [row[3]]))
        elif members and re.search(r"[,;\t]\W*\d", line):
            raise SfhdaskError(
                f"{path}, line {number}: {line!r} is not a name, C type, bytes and count. "
                "Correct it."
            )
    return members


def _dtype(members: Iterable[Member], macros: Mapping[str, int]) -> np.dtype:
    fields = []
    for name, c_type, lengths in members:
        count = math.prod(int(n) if n.isdigit() else macros[n] for n in lengths)
        fields.append((name, _C_TYPES[c_type], () if count == 1 else (count,)))
    return np.dtype(fields)
