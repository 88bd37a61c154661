"""An interpreter in a process of its own, since LiteRT aborts or crashes on some files.

That process runs this file as a script. It needs only NumPy and a runtime, so it can be another environment's Python.
"""

import contextlib
import importlib.util
import os
import pickle
import signal
import subprocess
import sys

import numpy as np

_HANG_SECONDS = 10


class Refusal(Exception):
    """The interpreter raised an error, or died."""


class Oracle(contextlib.AbstractContextManager):
    """`resolver` is "BUILTIN_REF" for the reference kernels, "AUTO" for XNNPACK alone, or "MICRO" for TFLite Micro."""

    def __init__(self, resolver="BUILTIN_REF", python=sys.executable):
        self._command, self._process = [python, "-P", __file__, resolver], None

    def __call__(self, model, inputs):
        """The outputs of a model that is given as bytes."""
        if self._process is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            self._process = subprocess.Popen(self._command, **pipes)
            assert self._process.stdout.read(1), f"{self._command[0]} has neither ai-edge-litert nor tflite-runtime"
        try:
            _send((model, list(map(_plain, inputs))), self._process.stdin)
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            self.__exit__()
            raise Refusal("it crashed") from None
        if isinstance(answer, str):
            raise Refusal(answer)
        return [_array(*each) for each in answer]

    def __exit__(self, *_):
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def _send(message, pipe):
    pickle.dump(message, pipe)
    pipe.flush()


def _plain(array):
    """NumPy 1 cannot read the pickles of NumPy 2."""
    return array.tobytes(), array.dtype.name, array.shape


def _array(data, dtype, shape):
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _run_litert(runtime, resolver, model, inputs):
    interpreter = runtime.Interpreter(
        model_content=model, experimental_op_resolver_type=runtime.OpResolverType[resolver]
    )
    interpreter.allocate_tensors()
    for details, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(details["index"], value)
    interpreter.invoke()
    operators = interpreter._get_ops_details()
    delegated = {index for each in operators if each["op_name"] == "DELEGATE" for index in each["outputs"]}
    if resolver == "AUTO" and interpreter.get_output_details()[0]["index"] not in delegated:
        raise RuntimeError("XNNPACK did not take the operator")
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def _run_micro(runtime, _, model, inputs):
    schema = importlib.import_module("ai_edge_litert.schema_py_generated")
    interpreter = runtime.Interpreter.from_bytes(model, arena_size=2**22)
    for position, value in enumerate(inputs):
        interpreter.set_input(value, position)
    interpreter.invoke()
    count = schema.Model.GetRootAs(model).Subgraphs(0).OutputsLength()
    return [np.array(interpreter.get_output(position)) for position in range(count)]


def _serve(resolver):
    package = "ai_edge_litert" if importlib.util.find_spec("ai_edge_litert") else "tflite_runtime"
    module, run = ("tflite_micro", _run_micro) if resolver == "MICRO" else (f"{package}.interpreter", _run_litert)
    runtime = importlib.import_module(module)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Some kernels print.
    answers.write(b".")
    answers.flush()
    while sys.stdin.buffer.peek(1):
        model, inputs = pickle.load(sys.stdin.buffer)
        signal.alarm(_HANG_SECONDS)
        try:
            results = run(getattr(runtime, "runtime", runtime), resolver, model, [_array(*each) for each in inputs])
            answer = list(map(_plain, results))
        except (RuntimeError, ValueError) as error:
            answer = str(error)
        signal.alarm(0)
        _send(answer, answers)


if __name__ == "__main__":
    _serve(sys.argv[1])
