"""The generated handler and the loading of kernels, between stand-ins for XLA and for the CUDA driver."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int, c_int64, c_uint, c_void_p
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from acl_jax.codegen import machine_code
from acl_jax.codegen.gpu import driver, handler, hardware
from acl_jax.codegen.gpu.kernels.pool import MaxPool
from acl_jax.codegen.gpu.schedule import Schedule
from acl_jax.core.geometry import Geometry

pytestmark = pytest.mark.skipif(jax.default_backend() == "gpu", reason="the real driver is in use")

STREAM, NAME = 0x57EA, b"CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"


class LaunchConfig(Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(c_int64)),
        ("attribute_count", c_uint),
    )


class Machine:
    """It records launches and errors. Words are laid out as in `xla/ffi/api/c_api.h`."""

    def __init__(self):
        self.launches, self.errors, self.status, self.kept = [], [], 0, []
        words = POINTER(c_int64)
        self.functions = {
            "cuLaunchKernelEx": CFUNCTYPE(c_int, POINTER(LaunchConfig), c_int64, POINTER(words), c_void_p)(self.launch),
            "cuGetErrorName": CFUNCTYPE(c_int, c_int, POINTER(c_char_p))(
                lambda _, name: name.__setitem__(0, NAME) or 0
            ),
            "error": CFUNCTYPE(c_int64, words)(lambda given: self.errors.append(ctypes.string_at(given[2])) or 1),
            "stream": CFUNCTYPE(c_int64, words)(lambda given: given.__setitem__(3, STREAM) or 0),
        }

    def launch(self, config, kernel, parameters, _):
        config = config.contents
        overlaps = config.attribute_count == 1 and config.attributes[:2] == [6, 1]
        pointers = [parameters[index][0] for index in range(2)]
        self.launches.append((kernel, config.grid[:], config.block[:], config.stream, overlaps, pointers))
        return self.status

    def address_of(self, name):
        return ctypes.cast(self.functions[name], c_void_p).value

    def words(self, *values):
        self.kept.append(np.array(values, np.int64))
        return self.kept[-1].ctypes.data

    def buffers(self, addresses):
        return 0, 0, len(addresses), 0, self.words(*(self.words(0, 0, 0, address) for address in addresses))

    def run(self, key, operands, results):
        api = self.words(*[0] * 6, self.address_of("error"), 0, 0, 0, self.address_of("stream"))
        attributes = 0, 0, 1, 0, 0, self.words(self.words(0, self.words(key)))
        frame = self.words(0, 0, api, 0, 3, *self.buffers(operands), *self.buffers(results), *attributes)
        return CFUNCTYPE(c_int64, c_int64)(machine_code.address_of("acl_gpu_handler"))(frame)


def pool(size):
    return MaxPool(hardware.SM_90, Geometry((size, size), (2, 2), (2, 2)), 64, np.dtype(np.int8)).kernel(3)


def test_a_schedule_is_launched_in_order_and_failures_are_named(monkeypatch):
    machine = Machine()
    monkeypatch.setattr(driver, "address_of", machine.address_of)
    monkeypatch.setattr(handler, "_load_kernel", lambda kernel: kernel.output_bytes)
    chain = Schedule.of([3 * 32 * 32 * 64], [(pool(32), [0]), (pool(16), [1]), (pool(8), [2])], [3])
    for schedule in (chain, Schedule.of([3 * 8 * 8 * 64], [(pool(8), [0])], [1])):
        handler._load(schedule)
    x, out, workspace = 0x10_0000, 0x20_0000, 0x30_0000
    assert machine.run(chain.key, [x], [out, workspace]) == 0
    assert machine.launches == [
        (49152, [12, 1, 1], [256, 1, 1], STREAM, False, [x, workspace]),
        (12288, [3, 1, 1], [256, 1, 1], STREAM, True, [workspace, workspace + 49152]),
        (3072, [1, 1, 1], [256, 1, 1], STREAM, True, [workspace + 49152, out]),
    ]
    machine.status = 701
    assert machine.run(chain.key, [x], [out, workspace]) == machine.run(chain.key + 1, [x], [out, workspace]) == 1
    assert len(machine.launches) == 4
    assert machine.errors[0] == NAME
    assert b"another process" in machine.errors[1]


def test_an_array_of_the_wrong_size_is_refused():
    with pytest.raises(TypeError, match=r"takes arrays of \(12288,\) bytes, got \(12284,\)"):
        Schedule.of([12284], [(pool(8), [0])], [1])


@pytest.mark.parametrize(("status", "kind"), [(2, MemoryError), (100, RuntimeError)])
def test_a_kernel_that_cannot_be_loaded_raises_with_the_cause(monkeypatch, status, kind):
    def describe(_, text):
        text._obj.value = b"the cause"

    library = SimpleNamespace(cuDeviceGet=lambda *_: status, cuGetErrorName=describe, cuGetErrorString=describe)
    monkeypatch.setattr(driver, "_library", lambda: library)
    with pytest.raises(kind, match="cuDeviceGet gave the cause"):
        driver.load_kernel(b"", "kernel", 0, [0])
