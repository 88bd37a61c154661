"""The few functions of the CUDA driver that load a kernel. The constants are those of `cuda.h`."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache

_OUT_OF_MEMORY = 2
_INPUT_PTX = 1
_ERROR_LOG, _ERROR_LOG_BYTES = 5, 6
_MOST_SHARED_BYTES = 8


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def version() -> tuple[int, ...]:
    """The latest release of CUDA that the driver serves; () if there is no driver."""
    number = c_int()
    try:
        _library().cuDriverGetVersion(byref(number))
    except OSError:
        return ()
    return number.value // 1000, number.value % 1000 // 10


def address_of(function: str) -> int:
    return ctypes.cast(getattr(_library(), function), c_void_p).value or 0


def load_kernel(ptx: bytes, name: str, shared_bytes: int, ordinals: Sequence[int]) -> int:
    """A handle that can be launched on any of these devices, for as long as the process lives."""
    library, kernel = c_void_p(), c_void_p()
    with _on_device(ordinals[0]):
        # Unlike loading PTX directly, the linker lets several threads compile at once.
        _call("cuLibraryLoadData", byref(library), _assemble(ptx), None, None, 0, None, None, 0)
        _call("cuLibraryGetKernel", byref(kernel), library, name.encode())
    for ordinal in ordinals:
        with _on_device(ordinal) as device:
            _call("cuKernelSetAttribute", _MOST_SHARED_BYTES, shared_bytes, kernel, device)
            _call("cuKernelGetFunction", byref(c_void_p()), kernel)  # Or it would be loaded at its first launch.
    return kernel.value or 0


def _assemble(ptx: bytes) -> bytes:
    log, linker, code, size = ctypes.create_string_buffer(4096), c_void_p(), c_void_p(), c_size_t()
    options, values = (c_int * 2)(_ERROR_LOG, _ERROR_LOG_BYTES), (c_void_p * 2)(ctypes.addressof(log), len(log))
    _call("cuLinkCreate_v2", 2, options, values, byref(linker))
    try:
        _call("cuLinkAddData_v2", linker, _INPUT_PTX, ptx, c_size_t(len(ptx) + 1), None, 0, None, None)
        _call("cuLinkComplete", linker, byref(code), byref(size))
        return ctypes.string_at(code, size.value)
    except RuntimeError as error:
        error.add_note(log.value.decode(errors="replace"))
        raise
    finally:
        _library().cuLinkDestroy(linker)


@contextmanager
def _on_device(ordinal: int) -> Iterator[c_int]:
    """In the device's primary context, which is also XLA's."""
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield device
    finally:
        _library().cuCtxPopCurrent_v2(byref(context))


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        name, meaning = c_char_p(), c_char_p()
        _library().cuGetErrorName(status, byref(name))
        _library().cuGetErrorString(status, byref(meaning))
        cause = f"{(name.value or b'').decode() or status}: {(meaning.value or b'unknown error').decode()}"
        kind = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
        raise kind(f"the CUDA driver could not load a generated kernel; {function} gave {cause}")
