"""Running a kernel through Pallas."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

WARP = 32
SHARED_BYTES_LIMIT = 226 * 1024


@dataclass(frozen=True)
class Kernel:
    """A program for one thread, and how many threads run it. Equal kernels share one compilation."""

    name: str
    body: Callable[..., None]  # Takes a `Thread`, then a pointer to each input and to the output.
    output: jax.ShapeDtypeStruct
    blocks: int
    warps: int  # In each block; a multiple of 4.
    shared_bytes: int


@partial(jax.jit, static_argnums=0)
def launch(kernel: Kernel, *inputs: Any) -> Any:
    """Run `kernel` on the GPU and return its output."""
    # Importing Mosaic takes a while, and a machine without a GPU never needs it.
    from jax.experimental.pallas import mosaic_gpu as plgpu

    from acl_jax.kernels.mosaic.thread import Thread, pointer_to

    def per_thread(_: Any, *refs: Any) -> None:
        *arrays, shared = refs
        kernel.body(Thread(shared), *map(pointer_to, arrays))

    # From JAX 0.12, inline code must say that it does not write to its inputs.
    read_only: dict[str, Any] = {"write": False} if hasattr(plgpu.RefType(), "write") else {}
    types = [plgpu.RefType(**read_only)] * len(inputs) + [plgpu.RefType()] * 2

    def body(*refs: Any) -> None:
        plgpu.inline_mgpu(arg_types=types)(per_thread)(*refs)

    with jax.enable_x64(False):
        return plgpu.kernel(
            body,
            out_type=kernel.output,
            scratch_types=[plgpu.SMEM((kernel.shared_bytes,), np.int8)],
            compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
            grid=(kernel.blocks,),
            grid_names=("block",),
            num_threads=kernel.warps // 4,
            thread_name="warpgroup",
            kernel_name=kernel.name,
        )(*inputs)
