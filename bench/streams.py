"""Models with state on a CPU, beside LiteRT's fastest kernels: 32 streams under `jit`, and one stream under `scan`.

python -m bench.streams [--only NAME]

TFLite Micro stands in for a model that LiteRT cannot run.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import acl_jax as acl
from acl_jax.workflows.timing import noise
from bench import litert
from bench.timing import CORES, DATA, machine, print_table, race
from tests.support.litert import LiteRT, Micro
from tests.support.recurrent_cases import StreamFile, sized_lstm, sized_svdf, their_stream

BATCH, STEPS = 32, 200
PUBLISHED = ("mnist_lstm_float", "mnist_lstm_int8", "keyword_svdf_int8", "wakeword_streaming_int8")
KINDS = ("float", "hybrid", "int8")


def models() -> Iterator[tuple[str, bytes]]:
    for name in PUBLISHED:
        yield name, (DATA / "models" / "more" / f"{name}.tflite").read_bytes()
    for kind in KINDS:
        yield f"LSTM of 128 cells, 1 step, {kind}", StreamFile([sized_lstm(kind, (1, 1, 64), 128)]).bytes
        yield f"LSTM of 256 cells, 20 steps, {kind}", StreamFile([sized_lstm(kind, (1, 20, 128), 256)]).bytes
        yield f"SVDF of 256 filters, {kind}", StreamFile([sized_svdf(kind, 80, 256, 16)]).bytes


def check(model: acl.Model, data: bytes, xs: np.ndarray, oracle: Any) -> None:
    """Integers bit for bit. Floats to 1% of the range: in a hybrid layer, their last bit can tip an 8-bit rounding."""
    ours = np.asarray(jax.lax.scan(model.step, model.initial_state(), xs)[1])
    (theirs,) = their_stream(data, [xs], model.graph.own_outputs, oracle)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01 * np.abs(theirs).max() * (theirs.dtype.kind == "f"))


def invoker(data: bytes, x: np.ndarray, threads: int) -> Callable[[], None]:
    """A step of XNNPACK or, where that has no kernel, of LiteRT's optimized ones. Nothing is copied in or out."""
    runtime = Interpreter(model_content=data, experimental_op_resolver_type=litert.XNNPACK, num_threads=threads)
    runtime.allocate_tensors()
    runtime.set_tensor(runtime.get_input_details()[0]["index"], x)
    return runtime.invoke


def repeated(step: Callable[[], None], times: int) -> None:
    for _ in range(times):
        step()


def measure(name: str, data: bytes) -> list[Any]:
    is_micro = name.startswith("keyword")
    model = acl.load(data, rounding="tflite_micro" if is_micro else "tflite")
    (samples,) = noise(model.inputs, STEPS)
    batch, xs = samples[:BATCH], jax.device_put(samples[:, None])
    check(model, data, samples[:5, None], Micro if is_micro else LiteRT)
    if is_micro:
        (micro := Micro(data))(batch[:1])
        steps = [micro.interpreter.invoke]
    else:
        steps = [invoker(data, batch[:1], threads) for threads in sorted({1, CORES})]
    rivals: dict[str, Callable[[], Any]] = {f"step {i}": partial(repeated, step, BATCH) for i, step in enumerate(steps)}
    if not is_micro:
        rivals["one a core"] = partial(litert.interpreter_a_core(data), batch)
    scan = jax.jit(partial(jax.lax.scan, model.step))
    ours = {
        "batch": partial(jax.jit(model.step), model.initial_state(BATCH), batch),
        "scan": partial(scan, model.initial_state(), xs),
    }
    seconds = race(ours | rivals, rounds=5)
    sample, step = 1e6 * seconds.pop("batch") / BATCH, 1e6 * seconds.pop("scan") / STEPS
    their_sample = 1e6 * min(seconds.values()) / BATCH
    their_step = 1e6 * min(time for way, time in seconds.items() if way.startswith("step")) / BATCH
    return [name, sample, their_sample, sample / their_sample, step, their_step, step / their_step]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a part of the models' names")
    only = parser.parse_args().only
    print(f"{machine()}\n\nIn µs\n")
    header = [
        "Model",
        f"A sample of {BATCH}",
        "LiteRT",
        "Ours / LiteRT",
        "A step under scan",
        "LiteRT",
        "Ours / LiteRT",
    ]
    print_table(header, (measure(name, data) for name, data in models() if only in name))


if __name__ == "__main__":
    main()
