"""The random numbers of mock galaxies, which depend on the seed and on each one's ID alone."""

import numpy as np

from sfhdask.compute.draws import stream_key
from sfhdask.kernels.hashing import fill_uniform


def noise(seed: int, stream: int, ids: np.ndarray, n_normals: int) -> np.ndarray:
    """Two uniform numbers for each ID, and then normal ones, by the method of Box and Muller."""
    pairs = (n_normals + 1) // 2
    numbers = np.empty((2 + 2 * pairs, len(ids)), np.float32)
    fill_uniform(stream_key(seed, stream), ids, numbers)
    first, second = numbers[2 : 2 + pairs], numbers[2 + pairs :]
    radius, angle = np.sqrt(-2 * np.log(first)), np.float32(2 * np.pi) * second
    np.multiply(radius, np.cos(angle), out=first)
    np.multiply(radius, np.sin(angle), out=second)
    return numbers
