"""One executable on every core."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.model.crew import Crew

ROOT = Path(__file__).parents[2]
ARGUMENTS = [jax.ShapeDtypeStruct((), np.int32)]


def results_of(crew, jobs=40):
    results = {}
    crew.share_out(lambda executable, job: results.update({job: int(executable(np.int32(job)))}), range(jobs))
    return [results[job] for job in range(jobs)]


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
def test_each_pinned_thread_has_a_core_and_a_client_and_the_caller_keeps_its_own():
    cores, devices = os.sched_getaffinity(0), jax.devices()
    crew = Crew.pinned(jax.jit(lambda x: 3 * x), ARGUMENTS)
    assert results_of(crew) == [3 * job for job in range(40)]
    assert [thread.submit(os.sched_getaffinity, 0).result() for thread in crew.threads] == [{c} for c in sorted(cores)]
    assert len({executable(np.int32(0)).device.client for executable in crew.executables}) == len(cores)
    assert (os.sched_getaffinity(0), jax.devices()) == (cores, devices)


def test_a_program_that_cannot_be_copied_is_shared():
    crew = Crew.pinned(jax.jit(lambda x: jax.pure_callback(np.negative, x, x)), ARGUMENTS)
    assert results_of(crew, 4) == [0, -1, -2, -3]


def test_a_program_from_the_persistent_cache_runs_on_every_core(tmp_path):
    script = (
        "import jax, numpy as np; from acl_jax.model.crew import Crew;"
        "crew = Crew.pinned(jax.jit(lambda x: 3 * x), [jax.ShapeDtypeStruct((), np.int32)]);"
        "assert all(executable(np.int32(2)) == 6 for executable in crew.executables)"
    )
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for _ in ("cold", "warm"):
        subprocess.run([sys.executable, "-c", script], env=os.environ | cache, cwd=ROOT, check=True)
        assert any(tmp_path.iterdir())


def test_an_error_reaches_the_caller_and_ends_the_work():
    done, stopped = [], threading.Event()

    def do(_, job):
        if job == 0:
            raise OSError("the first job")
        stopped.wait()
        done.append(job)

    crew = Crew.loose(None, most=1)
    with pytest.raises(OSError, match="the first job"):
        crew.share_out(do, range(100))
    stopped.set()
    crew.threads[0].submit(list).result()
    assert not done


@pytest.mark.filterwarnings("error")
def test_an_int64_batch_is_narrowed_without_a_warning():
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 2), np.int64))
    model, batch = acl.Model(g.build(g.add(x, x))), np.arange(12, dtype=np.int64).reshape(6, 2)
    np.testing.assert_array_equal(model(batch), 2 * batch)
    assert "2xi32" in model.lower().as_text()
