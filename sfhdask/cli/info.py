"""``sfhdask info``."""

from typing import Annotated

import typer

from sfhdask.cli.options import Scheduler, Workers
from sfhdask.errors import DamagedStoreError, SfhdaskError

_MOST_LINES = 50


def info(
    store: Annotated[str, typer.Argument(help="A catalogue, a results store or a run's folder.")],
    verify: Annotated[
        bool, typer.Option("--verify", help="Name whatever differs from what was written.")
    ] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Say what a store holds, and where it came from."""
    from sfhdask.pipeline import overview

    try:
        print(store, overview.info(store).text(variables=True), sep="\n")
    except DamagedStoreError:
        if not verify:  # which names all the damage, and not just the first
            raise
    if verify:
        from sfhdask.pipeline.cluster.choosing import command_cluster

        with command_cluster(workers, scheduler):
            _verify(overview.store_url(store))


def _verify(url: str) -> None:
    from sfhdask.compute.passes import finish
    from sfhdask.store.array import MEND
    from sfhdask.store.differences import store_differences
    from sfhdask.store.record import read_record

    record = read_record(url)
    assert record
    found = finish(store_differences(url, record))
    for note in (difference for difference in found if difference.kind == "note"):
        print(f"\nNote: {note.text}.")
    parts = []
    for kind, heading, advice in [
        ("damage", "The store is damaged:", MEND),
        ("edit", "These differ from what was written:", "sfhdask uses them as they now stand."),
    ]:
        if lines := [f"  {difference.text}" for difference in found if difference.kind == kind]:
            more = [f"  and {len(lines) - _MOST_LINES:,} more"] if lines[_MOST_LINES:] else []
            parts += [heading, *lines[:_MOST_LINES], *more, advice]
    if parts:
        raise SfhdaskError("\n".join(parts))
    print("\nAll chunks match their checksums, and are as they were written.")
