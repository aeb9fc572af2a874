from collections import Counter

import dask.array as da
import numpy as np

from sfhdask.compute.passes import finish, together
from sfhdask.compute.reduction import Reduction, add
from sfhdask.compute.sharing import SharedReads

TOTAL = Reduction(lambda chunk: sum(values.sum() for values in chunk.values()), add)


def counted(name, values, reads):
    def read(block):
        reads.append(name)
        return block

    return da.from_array(values, 2).map_blocks(read, meta=np.empty(0), name=name)


def summing(*arrays):
    totals = []
    for array in arrays:
        totals.append((yield TOTAL.over_galaxies({"x": array})))
    return totals


def test_work_that_can_wait_falls_in_with_a_later_read():
    reads = []
    a, b, c = (counted(name, np.full(12, i), reads) for i, name in enumerate("abc", 1))
    shared = SharedReads([a, b, c])
    analyses = {"awaited": summing(a, b), "rider": summing(b), "last": summing(c, c)}
    found = finish(together(analyses, lambda work: shared.choose(work, {"awaited"} & work.keys())))
    assert found == {"awaited": [12, 24], "rider": [24], "last": [36, 36]}
    assert Counter(reads) == {"a": 6, "b": 6, "c": 12}


def test_a_stored_result_is_read_and_not_computed_again():
    reads, values = [], np.arange(12)
    lazy, stored = 2 * counted("source", values, reads), counted("stored", 2 * values, reads)
    shared = SharedReads([])

    def analysis():
        before = yield from summing(lazy + 1)
        shared.note_stored(lazy, stored)
        return before + (yield from summing(lazy + 1, lazy))

    found = finish(together({0: analysis()}, lambda work: shared.choose(work, ())))
    assert found[0] == [144, 144, 132]
    assert Counter(reads) == {"source": 6, "stored": 12}
