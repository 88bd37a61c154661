"""Where a model's time goes."""

import re
import statistics
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np

from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.ir import Node
from acl_jax.model.model import Model
from acl_jax.workflows.predictions import joins_samples


@dataclass(frozen=True)
class Timing:
    compile_seconds: float  # Of the first call, which a warm compilation cache shortens.
    latency_seconds: float
    batch: int
    samples_per_second: float


def time_model(model: Model, batch: int, seconds: float, sample: Sequence[np.ndarray] | None = None) -> Timing:
    """Median times from host memory, spending about `seconds` on one sample and as long on a batch.

    Without a sample, the inputs are noise. A stateful model's time is that of one step, and its batch is of streams.
    """
    batch = batch if joins_samples(model) else 1
    many = noise(model.inputs, batch) if sample is None else [x.repeat(batch, 0) if x.ndim else x for x in sample]
    run_one, run_many = _call(model, sample or noise(model.inputs), 1), _call(model, many, batch)
    first_call = _seconds(run_one)
    latency = median_seconds(run_one, seconds)
    return Timing(first_call - latency, latency, batch, batch / median_seconds(run_many, seconds))


def _call(model: Model, inputs: Sequence[np.ndarray], batch: int) -> Callable[[], object]:
    state = model.initial_state(batch)
    return partial(model.step, state, *inputs) if state else partial(model, *inputs)


def node_seconds(model: Model, calls: int = 10) -> list[tuple[Node, float]]:
    """Each node's time for one sample, slowest first.

    Nodes that run as one, in a block of generated kernels or a loop that XLA fused, count for the last of them.
    """
    program, totals = model.compiled.program, Counter[int]()
    for segment in program.segments if jax.default_backend() == "cpu" else ():
        inputs = noise([program.graph.tensors[tensor] for tensor in segment.inputs])
        shared = dict(zip(segment.shared, noise([program.graph.tensors[t] for t in segment.shared]), strict=True))
        weights = segment.weights(shared | program.weights["constants"], program.weights["packed"])
        totals.update(segment.function.bind(weights, 1).profile(inputs, calls))
    if not (totals and program.is_one_segment):
        totals.update(_seconds_in_xla(model, calls))
    return [(model.graph.nodes[position], seconds) for position, seconds in totals.most_common()]


def _seconds_in_xla(model: Model, calls: int) -> dict[int, float]:
    """By the node's position, from JAX's profiler."""
    inputs = noise(model.inputs)
    # In a CUDA graph, kernels would not say which instruction they came from.
    executable = model.lower(*inputs).compile({"xla_gpu_enable_command_buffer": ""})
    # Program names a scope after each node's position.
    positions = dict(re.findall(r'%?([\w.-]+) = [^\n]*op_name="[^"\n]*node_(\d+)', executable.as_text() or ""))
    totals: Counter[int] = Counter()
    for name, nanoseconds in profile(lambda: executable(*inputs), calls).items():
        if name in positions:
            totals[int(positions[name])] += nanoseconds
    return {position: total / calls / 1e9 for position, total in totals.items()}


def profile(run: Callable[[], object], calls: int) -> Counter[str]:
    """The nanoseconds that each compiled instruction takes in all, over this many calls after a first."""
    jax.block_until_ready(run())
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(calls):
                jax.block_until_ready(run())
        trace = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    totals: Counter[str] = Counter()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # From jaxlib's type for `stats`.
        for event in (event for plane in trace.planes for line in plane.lines for event in line.events):
            instruction = dict(event.stats).get("hlo_op")
            # Branches and loops hold other instructions, whose time would count twice.
            if instruction and not event.name.startswith(("end: ", "cond", "while", "call")):
                totals[instruction] += int(event.duration_ns)
    return totals


def noise(infos: Sequence[TensorInfo], batch: int = 1) -> list[np.ndarray]:
    """Seeded inputs. Index tensors are zeros, which are always in range."""
    rng = np.random.default_rng(0)

    def values(info: TensorInfo) -> np.ndarray:
        shape = (batch * info.shape[0], *info.shape[1:]) if info.shape else ()
        if info.dtype.kind == "f":
            return rng.uniform(-1, 1, shape).astype(info.dtype)
        if info.dtype in (np.int8, np.uint8):
            return rng.integers(0, 256, shape, np.uint8).view(info.dtype)
        return np.zeros(shape, info.dtype)

    return [values(info) for info in infos]


def _seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    """The median time of a call, over about `seconds` after a first call that may compile."""
    _seconds(run)
    end, times = time.perf_counter() + seconds, [_seconds(run)]
    while time.perf_counter() < end:
        times.append(_seconds(run))
    return statistics.median(times)
