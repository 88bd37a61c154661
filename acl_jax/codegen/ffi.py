"""The handler by which XLA runs a schedule. It is generated too, from the offsets in XLA's `xla/ffi/api/c_api.h`.

Its operands are the schedule, the inputs and the weights, and its results the outputs and the workspace. The first
axis of the first input counts the samples.
"""

import ctypes
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import jax
import numpy as np

from acl_jax.codegen import machine_code
from acl_jax.codegen.ir import Builder, Value
from acl_jax.codegen.isa.portable import PORTABLE
from acl_jax.codegen.runtime import header

# Minor versions only add to the structures, and XLA promises to accept an older one for at least a year.
_MAJOR, _MINOR = 0, 3
_FRAME_EXTENSION, _FRAME_API, _FRAME_CONTEXT, _FRAME_OPERANDS, _FRAME_RESULTS, _FRAME_ATTRIBUTES = (
    8,
    16,
    24,
    56,
    96,
    160,
)
_LIST_ARRAY = 16  # From a list's size.
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_EXTENSION = 8, 24, 1
_METADATA_VERSION, _METADATA_TRAITS = 24, 32
_BUFFER_DATA, _BUFFER_DIMENSIONS, _SCALAR_VALUE = 24, 40, 8
_API_CREATE_ERROR, _ERROR_ARGUMENTS_BYTES, _FAILED_PRECONDITION = 48, 28, 9
_API_GET_STREAM, _STREAM_ARGUMENTS_BYTES = 80, 32

_NOT_LOADED = b"this program was compiled in another process, whose generated kernels it needs; lower it again here"


@cache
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
    ctypes.c_int64.from_address(machine_code.address_of("acl_runner")).value = machine_code.address_of("acl_run")
    ctypes.c_int64.from_address(machine_code.address_of("acl_finder")).value = machine_code.address_of("acl_find")
    name = f"acl_jax_{machine_code.generator_version()[:16]}"  # No other version of ours can read its schedules.
    handler = ctypes.CFUNCTYPE(None)(machine_code.address_of("acl_handler"))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name


def _write_handler(b: Builder) -> None:
    with b.function("acl_handler", 1) as (address,):
        frame = Frame(b, address)
        frame.answer_metadata(is_recordable=False)
        buffers, count = frame.buffers()
        schedule = frame.data(buffers, 0)
        with b.loop(0, header(b, schedule, "kernel_count"), may_be_empty=True) as index:
            key = b.load(schedule + header(b, schedule, "kernels"), at=index * 8)
            with b.when(b.call(b.load(b.shared_word("acl_finder")), key).equals(0)):
                frame.fail_as_not_loaded()
        samples = b.load(b.load(b.load(buffers, at=8), at=_BUFFER_DIMENSIONS))
        run, phases = b.load(b.shared_word("acl_runner")), header(b, schedule, "phase_count")
        b.call(run, buffers, count, _BUFFER_DATA, samples, 0, phases)


@dataclass(frozen=True)
class Frame:
    """What XLA passes to a handler, as code that reads it."""

    b: Builder
    address: Value

    def answer_metadata(self, *, is_recordable: bool) -> None:
        """Return, if XLA only asks what the handler is. It may put the work of a recordable one in a CUDA graph."""
        b = self.b
        extension = b.load(self.address, at=_FRAME_EXTENSION)
        with b.when(extension.differs(0)):
            asks_for_metadata = b.load(extension, np.int32, at=_EXTENSION_TYPE).equals(_METADATA_EXTENSION)
            with b.when(asks_for_metadata):
                metadata = b.load(extension, at=_EXTENSION_METADATA)
                b.store(metadata, b.constant([_MAJOR, _MINOR], np.int32, 2), at=_METADATA_VERSION)
                b.store(metadata, b.constant(is_recordable, np.int32), at=_METADATA_TRAITS)
                b.leave()

    def buffers(self) -> tuple[Value, Value]:
        """An array of the operands' buffers and then the results', and its length."""
        b, lists = self.b, (_FRAME_OPERANDS, _FRAME_RESULTS)
        counts = [b.load(self.address, at=start) for start in lists]
        buffers = b.stack((counts[0] + counts[1]) * 8)
        for start, count, first in zip(lists, counts, (buffers, buffers + counts[0] * 8), strict=True):
            with b.loop(0, count * 8, 8) as at:
                b.store(first, b.load(b.load(self.address, at=start + _LIST_ARRAY), at=at), at=at)
        return buffers, counts[0] + counts[1]

    def data(self, buffers: Value, index: Value | int) -> Value:
        return self.b.load(self.b.load(buffers, at=index * 8), at=_BUFFER_DATA)

    def integer_attribute(self) -> Value:
        """The call's only attribute, an int64."""
        b = self.b
        return b.load(b.load(b.load(b.load(self.address, at=_FRAME_ATTRIBUTES)), at=_SCALAR_VALUE))

    def stream(self) -> Value:
        b = self.b
        arguments = self._struct(_STREAM_ARGUMENTS_BYTES, 0, b.load(self.address, at=_FRAME_CONTEXT), 0)
        with b.when((error := self._call_api(_API_GET_STREAM, arguments)).differs(0)):
            b.leave(error)
        return b.load(arguments, at=24)

    def fail(self, message: Value) -> None:
        """Return an error, which Python raises. `message` is the address of a C string."""
        arguments = self._struct(_ERROR_ARGUMENTS_BYTES, 0, message, _FAILED_PRECONDITION)
        self.b.leave(self._call_api(_API_CREATE_ERROR, arguments))

    def fail_as_not_loaded(self) -> None:
        text = self.b.stack(len(_NOT_LOADED) + 1)
        self.b.store(text, self.b.constant([*_NOT_LOADED, 0], np.int8, len(_NOT_LOADED) + 1))
        self.fail(text)

    def _struct(self, *words: Value | int) -> Value:
        struct = self.b.stack(8 * len(words))
        for index, word in enumerate(words):
            self.b.store(struct, word, at=8 * index)
        return struct

    def _call_api(self, function: int, arguments: Value) -> Value:
        return self.b.call(self.b.load(self.b.load(self.address, at=_FRAME_API), at=function), arguments)
