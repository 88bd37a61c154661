"""From a program for one thread to PTX, which is cached on disk."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from acl_jax.codegen import machine_code
from acl_jax.codegen.gpu.hardware import WARP, Architecture
from acl_jax.codegen.gpu.thread import SHARED, Pointer, Thread
from acl_jax.codegen.ir import Builder, Value

_TRIPLE = "nvptx64-nvidia-cuda"
_writing = threading.Lock()  # Threads that all ran Python would hold up the one that is ready to call LLVM.


@dataclass(frozen=True)
class Kernel:
    """A program for one thread, and how many threads run it. Equal kernels share one compilation."""

    name: str
    body: Callable[..., None]  # Takes a `Thread` and a pointer to each input and the output. Its repr names its code.
    architecture: Architecture
    input_bytes: tuple[int, ...]
    output_bytes: int
    output_dtype: np.dtype
    blocks: int
    warps: int  # In each block.
    shared_bytes: int
    resident: int = 1  # Blocks whose registers must fit in a multiprocessor together.


def ptx_of(kernel: Kernel) -> bytes:
    return zlib.decompress(machine_code.cached(repr(kernel), lambda: zlib.compress(_compile(kernel).encode(), 1)))


def _compile(kernel: Kernel) -> str:
    module = _KernelBuilder()
    with _writing, module.kernel(kernel) as arguments:
        kernel.body(Thread(module, kernel.architecture), *map(Pointer, arguments))
    llvm = machine_code.llvm()
    version = f"+ptx8{kernel.architecture.cuda[1]}"  # PTX 8.x came with CUDA 12.x.
    # The driver optimises PTX itself, so LLVM's optimising back end would only take five times as long.
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(kernel.architecture.processor, version, opt=0)
    parsed = llvm.parse_assembly(str(module))
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_assembly(parsed)


class _KernelBuilder(Builder):
    @contextmanager
    def kernel(self, kernel: Kernel) -> Iterator[list[Value]]:
        """Yields the addresses of the inputs and the output."""
        self._declarations[SHARED] = f"{SHARED} = external addrspace(3) global [0 x i8], align 1024"
        arguments = [Value(self, f"%address{i}", np.dtype(np.int64)) for i in range(len(kernel.input_bytes) + 1)]
        yield arguments
        bounds = f'"nvvm.maxntid"="{WARP * kernel.warps}" "nvvm.minctasm"="{kernel.resident}"'
        head = f"define ptx_kernel void @{kernel.name}({', '.join(map(str, arguments))}) convergent {bounds} {{"
        self._definitions.append("\n".join([head, *self._slots, *self._lines, "ret void", "}"]))
