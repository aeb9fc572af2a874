"""Random numbers that depend only on a key and a counter, so that no chunking changes them."""

import numpy as np

from sfhdask.kernels.compiler import Int64_1D, OutFloat32_2D, OutFloat64_1D, inline, kernel


@inline
def split_mix(key: int, count: int) -> np.uint64:
    """64 random bits, from SplitMix64."""
    x = np.uint64(key) + np.uint64(count) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@inline
def unit_interval(key: int, count: int) -> float:
    return (np.int64(split_mix(key, count) >> np.uint64(12)) + 0.5) * 2.0**-52


@kernel
def uniform_at(key: int, counts: Int64_1D, uniform: OutFloat64_1D) -> None:
    """One number in (0, 1) for each count."""
    for i in range(len(counts)):
        uniform[i] = unit_interval(key, counts[i])


@kernel
def fill_uniform(key: int, counts: Int64_1D, uniform: OutFloat32_2D) -> None:
    """Fill (draw, count), for an even number of draws up to 128, with numbers in (0, 1]."""
    pairs = len(uniform) // 2
    for pair in range(pairs):
        upper, lower = uniform[2 * pair], uniform[2 * pair + 1]
        for i in range(len(upper)):
            bits = split_mix(key, counts[i] * 64 + pair)
            high, low = np.int32(bits >> np.uint64(33)), np.int32(bits & np.uint64(2**31 - 1))
            upper[i] = (np.float32(high) + np.float32(0.5)) * np.float32(2.0**-31)
            lower[i] = (np.float32(low) + np.float32(0.5)) * np.float32(2.0**-31)
