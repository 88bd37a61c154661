"""LiteRT as a rival, in each of the ways that it can use the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from bench.timing import CORES

REFERENCE = OpResolverType.BUILTIN_REF
XNNPACK = OpResolverType.AUTO

Runner = Callable[[np.ndarray], np.ndarray]


def interpreter(model: bytes, kernels: OpResolverType, *, threads: int = CORES, batch: int = 1) -> Runner:
    """One interpreter that takes `batch` samples at a time, and gives the first output."""
    runtime = Interpreter(model_content=model, experimental_op_resolver_type=kernels, num_threads=threads)
    source, result = runtime.get_input_details()[0], runtime.get_output_details()[0]
    if batch > 1:
        runtime.resize_tensor_input(source["index"], [batch, *source["shape"][1:]])
    runtime.allocate_tensors()

    def invoke(samples: np.ndarray) -> np.ndarray:
        runtime.set_tensor(source["index"], samples)
        runtime.invoke()
        return runtime.get_tensor(result["index"])

    def run(x: np.ndarray) -> np.ndarray:
        if len(x) == batch:
            return invoke(x)
        return np.concatenate([invoke(x[start : start + batch]) for start in range(0, len(x), batch)])

    return run


def can_resize(model: bytes) -> bool:
    """Whether a batch of two gives two outputs. Many files have a batch of 1 written into a RESHAPE."""
    runtime = Interpreter(model_content=model, experimental_op_resolver_type=REFERENCE)
    source = runtime.get_input_details()[0]
    runtime.resize_tensor_input(source["index"], [2, *source["shape"][1:]])
    try:
        runtime.allocate_tensors()
    except RuntimeError:
        return False
    return bool(runtime.get_output_details()[0]["shape"][0] == 2)


def interpreter_a_core(model: bytes, *, batch: int = 1) -> Runner:
    """XNNPACK with a share of the samples for each core."""
    runners = [interpreter(model, XNNPACK, threads=1, batch=batch) for _ in range(CORES)]
    threads = ThreadPoolExecutor(CORES)

    def run(x: np.ndarray) -> np.ndarray:
        shares = np.array_split(x.reshape(-1, batch, *x.shape[1:]), min(CORES, len(x) // batch))
        results = threads.map(lambda runner, share: runner(share.reshape(-1, *x.shape[1:])), runners, shares)
        return np.concatenate(list(results))

    return run
