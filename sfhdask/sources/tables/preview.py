"""What is understood of some tables, from their first rows alone."""

from collections.abc import Iterator, Sequence

from sfhdask.sources.ingest.files import listing
from sfhdask.sources.ingest.preview import aligned, first_rows, steps_in_words
from sfhdask.sources.tables.choosing import is_long, is_wide, map_tables
from sfhdask.sources.tables.clock import Clock
from sfhdask.sources.tables.mapping import Field, Mapping
from sfhdask.sources.tables.options import TableOptions
from sfhdask.sources.tables.table import Column, Table
from sfhdask.sources.tables.wide import Wide

_MOST_COLUMNS = 60


def preview_tables(tables: Sequence[Table], options: TableOptions, clock: Clock) -> Iterator[str]:
    """Lines for people. The columns come first, so that they are seen even if mapping fails."""
    # Files with the same columns are shown by the first of them.
    for table in {tuple(c.name for c in t.columns): t for t in tables[::-1]}.values():
        yield f"{table.path}: {table.layout}".rstrip(": ")
        yield f"  columns: {listing(map(_label, table.columns), _MOST_COLUMNS)}"
    mappings = map_tables(tables, options, clock)
    if options.redshift is None:
        yield from (
            f"{m.table.path}: z = {m.redshift:g}" for m in mappings if m.redshift is not None
        )
    for mapping in {tuple(mapping.fields): mapping for mapping in mappings[::-1]}.values():
        yield from _mapped(mapping, options)


def _mapped(mapping: Mapping, options: TableOptions) -> Iterator[str]:
    yield f"\nMapping of {mapping.table.path}"
    rows = [(n, _source(f), f.unit, f.variable.units) for n, f in mapping.fields.items()]
    yield from aligned([("variable", "column", "read as", "stored as"), *rows])
    wide = Wide.of(mapping, options) if is_wide(mapping.fields) else None
    if wide:
        mapping = wide.mapping
        yield steps_in_words(wide.grid)
    elif is_long(mapping.fields):
        yield "Each row is one step of a history."
    for batch in (batch for part in mapping.parts() for batch in mapping.read(part)):
        yield "\nFirst rows"
        yield from first_rows(wide.histories(batch) if wide else batch, mapping.table.path, options)
        return


def _label(column: Column) -> str:
    shape = f"[{','.join(map(str, column.shape))}]" if column.shape else ""
    return f"{column.name}{shape} ({column.unit})" if column.unit else column.name + shape


def _source(field: Field) -> str:
    first, last = field.columns[0].name, field.columns[-1].name
    if field.component is not None:
        return f"{first}[{field.component}]"
    return first if len(field.columns) == 1 else f"{first} to {last}"
