"""The handler by which XLA runs a schedule. It is generated too, from the offsets in XLA's `xla/ffi/api/c_api.h`.

Its operands are the schedule, the inputs and the weights, and its results the outputs and the workspace. The first
axis of the first input counts the samples.
"""

import ctypes
import re
from pathlib import Path

import jax
import numpy as np

from acl_jax.codegen import machine_code
from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import PORTABLE
from acl_jax.codegen.runtime import header

# Minor versions only add to the structures, and XLA promises to accept an older one for at least a year.
_MAJOR, _MINOR = 0, 3
_FRAME_EXTENSION, _FRAME_API, _FRAME_OPERANDS, _FRAME_RESULTS = 8, 16, 56, 96
_LIST_ARRAY = 16  # From a list's size.
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_EXTENSION = 8, 24, 1
_METADATA_VERSION, _METADATA_TRAITS = 24, 32
_BUFFER_DATA, _BUFFER_DIMENSIONS = 24, 40
_API_CREATE_ERROR, _ERROR_ARGUMENTS_BYTES, _FAILED_PRECONDITION = 48, 28, 9

_NOT_LOADED = b"this program was compiled in another process, whose generated kernels it needs; lower it again here"


def why_not_here() -> str | None:
    """Why this jaxlib cannot call the handler, or None."""
    text = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text()
    version = dict(re.findall(r"#define XLA_FFI_API_(MAJOR|MINOR) (\d+)", text))
    major, minor = (int(version.get(part, -1)) for part in ("MAJOR", "MINOR"))
    if major == _MAJOR and minor >= _MINOR:
        return None
    return f"this jaxlib has version {major}.{minor} of XLA's FFI, and they are written for {_MAJOR}.{_MINOR}"


def register() -> str:
    """Make the handler known to JAX, once the runtime is loaded, and give its name."""
    machine_code.load("handler", PORTABLE, _write_handler)
    message = machine_code.immortal(ctypes.create_string_buffer(_NOT_LOADED))
    ctypes.c_int64.from_address(machine_code.address_of("acl_not_loaded")).value = ctypes.addressof(message)
    ctypes.c_int64.from_address(machine_code.address_of("acl_runner")).value = machine_code.address_of("acl_run")
    ctypes.c_int64.from_address(machine_code.address_of("acl_finder")).value = machine_code.address_of("acl_find")
    name = f"acl_jax_{machine_code.generator_version()[:16]}"  # No other version of ours can read its schedules.
    handler = ctypes.CFUNCTYPE(None)(machine_code.address_of("acl_handler"))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name


def _write_handler(b: Builder) -> None:
    with b.function("acl_handler", 1) as (frame,):
        extension = b.load(frame, at=_FRAME_EXTENSION)
        with b.when(extension.differs(0)):
            asks_for_metadata = b.load(extension, np.int32, at=_EXTENSION_TYPE).equals(_METADATA_EXTENSION)
            with b.when(asks_for_metadata):
                metadata = b.load(extension, at=_EXTENSION_METADATA)
                b.store(metadata, b.constant([_MAJOR, _MINOR], np.int32, 2), at=_METADATA_VERSION)
                b.store(metadata, b.constant(0, np.int32), at=_METADATA_TRAITS)
                b.leave()

        counts = [b.load(frame, at=start) for start in (_FRAME_OPERANDS, _FRAME_RESULTS)]
        operands, results = (b.load(frame, at=start + _LIST_ARRAY) for start in (_FRAME_OPERANDS, _FRAME_RESULTS))
        buffers = b.stack((counts[0] + counts[1]) * 8)
        for part, count, first in ((operands, counts[0], buffers), (results, counts[1], buffers + counts[0] * 8)):
            with b.loop(0, count * 8, 8) as at:
                b.store(first, b.load(part, at=at), at=at)

        schedule = b.load(b.load(operands), at=_BUFFER_DATA)
        with b.loop(0, header(b, schedule, "kernel_count"), may_be_empty=True) as index:
            key = b.load(schedule + header(b, schedule, "kernels"), at=index * 8)
            with b.when(b.call(b.load(b.shared_word("acl_finder")), key).equals(0)):
                b.leave(_error(b, frame, b.load(b.shared_word("acl_not_loaded"))))
        samples = b.load(b.load(b.load(operands, at=8), at=_BUFFER_DIMENSIONS))
        run, phases = b.load(b.shared_word("acl_runner")), header(b, schedule, "phase_count")
        b.call(run, buffers, counts[0] + counts[1], _BUFFER_DATA, samples, 0, phases)


def _error(b: Builder, frame: Value, message: Value) -> Value:
    arguments = b.stack(32)
    for index, word in enumerate(
        [b.integer(_ERROR_ARGUMENTS_BYTES), b.integer(0), message, b.integer(_FAILED_PRECONDITION)]
    ):
        b.store(arguments, word, at=8 * index)
    return b.call(b.load(b.load(frame, at=_FRAME_API), at=_API_CREATE_ERROR), arguments)
