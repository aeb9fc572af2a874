import os
import re
import subprocess
import sys
import time

import cloudpickle
import numpy as np
import psutil
import pytest
from scipy import stats

from sfhdask.kernels.ahead import compiling_ahead
from sfhdask.kernels.compiler import Float32_1D, OutFloat32_2D, kernel
from sfhdask.kernels.counting import sort_into_bins
from sfhdask.kernels.simd import LANES, load, store
from sfhdask.kernels.simd_math import exp, exp2, log, normal


@kernel
def functions(x: Float32_1D, out: OutFloat32_2D):
    for start in range(0, len(x), LANES):
        value = load(x, start)
        cdf, density = normal(value)
        store(out, (0, start), exp(10 * value))
        store(out, (1, start), log(abs(value)))
        store(out, (2, start), cdf)
        store(out, (3, start), density)
        store(out, (4, start), exp2(10 * value))


def test_functions_keep_relative_accuracy():
    x = np.linspace(-8, 8, 1024 * LANES, dtype="float32")
    out = np.empty((5, len(x)), "float32")
    functions(x, out)
    np.testing.assert_allclose(out[0], np.exp(10 * x, dtype=float), rtol=3e-7)
    np.testing.assert_allclose(out[1], np.log(abs(x), dtype=float), rtol=3e-7)
    np.testing.assert_allclose(out[2], stats.norm.cdf(x.astype(float)), rtol=4e-6)
    np.testing.assert_allclose(out[3], stats.norm.pdf(x.astype(float)), rtol=4e-6)
    np.testing.assert_allclose(out[4], np.exp2(10 * x, dtype=float), rtol=3e-7)


def test_lanes_compile_to_vector_instructions():
    compiled = functions.compile()
    assembly = compiled.inspect_asm(compiled.signatures[0])
    assert re.search(r"mulps|fmul\S*\s+v\d+\.4s|fmul\.4s", assembly)  # x86 or Arm
    assert not re.search(r"\b(expf|logf|erff|mulss)\b", assembly)


PROGRAM = """
import numpy as np
from sfhdask.kernels.formed import as_float32, _scale_rows
assert as_float32(np.full((1, 2), 1e100))[0].tolist() == [[0.5, 0.5]]
print(sum(_scale_rows._compiled.stats.cache_hits.values()))
"""


def cache_hits(cache, processes=1):
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    command = [sys.executable, "-c", PROGRAM]
    started = [
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) for _ in range(processes)
    ]
    return [int(process.communicate()[0]) for process in started]


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is set as on Linux")
def test_the_cache_survives_races_damage_and_being_unwritable(tmp_path):
    assert 0 in cache_hits(tmp_path, processes=3)
    assert len(list((tmp_path / "sfhdask").iterdir())) == 1
    assert cache_hits(tmp_path) == [1]

    (machine_code,) = tmp_path.rglob("*.nbc")
    machine_code.write_bytes(machine_code.read_bytes()[:-100])
    assert cache_hits(tmp_path) == [0]
    assert cache_hits(tmp_path) == [1]

    (tmp_path / "file").touch()
    assert cache_hits(tmp_path / "file") == [0]


def test_another_process_fills_the_cache_and_ends_with_the_block(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    before = set(psutil.Process().children())
    with compiling_ahead():
        [process] = set(psutil.Process().children()) - before
        while not list(tmp_path.glob("sfhdask/*.*-*/checksum")):
            assert process.status() != psutil.STATUS_ZOMBIE
            time.sleep(0.1)
    assert not process.is_running()


def test_a_kernel_reaches_a_worker_by_name():
    assert cloudpickle.loads(cloudpickle.dumps(sort_into_bins)) is sort_into_bins
