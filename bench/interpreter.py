"""`acl.Interpreter` beside LiteRT's with XNNPACK, at batch 1, on the MLPerf Tiny models.

python -m bench.interpreter
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import acl_jax as acl
from acl_jax.workflows.timing import noise
from bench import litert
from bench.timing import CORES, DATA, machine, print_table, race

CALLS = 20  # Timed together, since one takes little longer than reading the clock.


def uses(runtime: Any, x: np.ndarray) -> tuple[Callable[[], None], Callable[[], None]]:
    """(`invoke` alone, with `set_tensor` and `get_tensor`)."""
    runtime.allocate_tensors()
    source, result = runtime.get_input_details()[0]["index"], runtime.get_output_details()[0]["index"]
    runtime.set_tensor(source, x)

    def alone() -> None:
        for _ in range(CALLS):
            runtime.invoke()

    def whole() -> None:
        for _ in range(CALLS):
            runtime.set_tensor(source, x)
            runtime.invoke()
            runtime.get_tensor(result)

    return alone, whole


def measure(path: Path) -> list[Any]:
    data = path.read_bytes()
    (x,), ours = noise(acl.load(data).inputs, 1), acl.Interpreter(model_content=data)
    rivals = {"ours": uses(ours, x)}
    rivals |= {str(n): uses(Interpreter(model_content=data, num_threads=n), x) for n in {1, CORES}}
    ours.invoke()
    expected = litert.interpreter(data, litert.REFERENCE)(x)
    slack = 1e-4 * np.abs(expected).max() if expected.dtype.kind == "f" else 0  # Floats are summed in another order.
    np.testing.assert_allclose(ours.get_tensor(ours.get_output_details()[0]["index"]), expected, rtol=0, atol=slack)
    row: list[Any] = [path.stem]
    for use in range(2):
        times = {name: 1e6 * seconds / CALLS for name, seconds in race({k: v[use] for k, v in rivals.items()}).items()}
        own = times.pop("ours")
        row += [own, min(times.values()), own / min(times.values())]
    return row


if __name__ == "__main__":
    print(machine())
    header = ["Model", "invoke, µs", "XNNPACK", "Ratio", "With set and get, µs", "XNNPACK", "Ratio"]
    print_table(header, map(measure, sorted((DATA / "models").glob("mlperf_*.tflite"))))
