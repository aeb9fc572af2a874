import functools
import pickle

import numpy as np

from sfhdask.compute.packing import Packer


def test_packed_functions_give_the_same_answers_and_hold_one_copy_of_what_they_share():
    table = np.arange(100_000)

    def look_up(index):  # plain pickle refuses a local function
        return table[index]

    def chunk(function, own, offset):
        return function(own + offset)

    pack = Packer()
    packed = [pack(functools.partial(chunk, look_up, np.arange(i, i + 3))) for i in range(20)]
    sent = pickle.dumps(packed)
    assert table.nbytes < len(sent) < 1.1 * table.nbytes
    found = [function(5).tolist() for function in pickle.loads(sent)]
    assert found == [[i + 5, i + 6, i + 7] for i in range(20)]
