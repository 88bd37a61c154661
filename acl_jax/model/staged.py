"""A program inside a larger one: under the caller's transformations, over a sharded batch, or for export."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.sharding import NamedSharding, PartitionSpec

from acl_jax.core.tensor import Array
from acl_jax.model.program import Program, Weights


def batch_sharding(inputs: Sequence[object]) -> NamedSharding | None:
    """How the batch is divided among devices, where that is known before compiling."""
    for x in inputs:
        sharding = jax.typeof(x).sharding if isinstance(x, jax.core.Tracer) else getattr(x, "sharding", None)
        if isinstance(sharding, NamedSharding) and len(sharding.spec) and sharding.spec[0]:
            return NamedSharding(sharding.mesh, PartitionSpec(sharding.spec[0]))
    return None


def run_staged(
    program: Program, tile: int | None, sharding: NamedSharding | None, weights: Weights, *inputs: Array
) -> tuple[Array, ...]:
    """The outputs, with `tile` samples at a time on each device. No device needs another's samples."""
    if sharding is None or program.count_samples(inputs) == 1:
        # The compiler may yet shard the batch, so tiles take their samples evenly from every device's share.
        meshes = [jax.typeof(x).sharding.mesh for x in inputs]
        is_local = any(mesh.manual_axes for mesh in meshes)
        devices = 1 if is_local else max((mesh.size for mesh in meshes), default=0) or jax.device_count()
        return _in_tiles(program, tile, devices, weights, *inputs)

    spec = sharding.spec
    on_each_device = jax.shard_map(
        partial(_in_tiles, program, tile, 1),
        mesh=sharding.mesh,
        in_specs=(PartitionSpec(), *(spec,) * len(inputs)),
        out_specs=spec,
        check_vma=False,
    )
    if sharding.mesh.explicit_axes:
        inputs = tuple(jax.sharding.reshard(x, sharding) for x in inputs)
    return on_each_device(weights, *inputs)


def _in_tiles(program: Program, tile: int | None, devices: int, weights: Weights, *inputs: Array) -> tuple[Array, ...]:
    run = partial(program.outputs, weights)
    samples = program.count_samples(inputs)
    if tile is None or not isinstance(samples, int) or samples <= tile:
        return run(*inputs)
    devices = 1 if samples % devices else devices
    share = samples // devices
    steps = share // max(size for size in range(1, tile + 1) if share % size == 0)

    def deal(x: Any) -> jax.Array:
        return lax.collapse(x.reshape(devices, steps, -1, *x.shape[1:]).swapaxes(0, 1), 1, 3)

    def gather(y: jax.Array) -> jax.Array:
        y = y if y.ndim > 1 else y[:, None]
        return lax.collapse(y.reshape(steps, devices, y.shape[1] // devices, *y.shape[2:]).swapaxes(0, 1), 0, 3)

    return jax.tree.map(gather, lax.map(lambda xs: run(*xs), tuple(map(deal, inputs))))
