"""What a C program gets: a compiled model's object file, its header, and a self-test."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from acl_jax import __version__
from acl_jax.codegen.schedule import ALIGNMENT
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.files import atomic_file
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.opdef import Scales
from acl_jax.model.device import DeviceModel, size_of
from acl_jax.model.model import Model

_C_TYPES = {"bool": "uint8_t", "float16": "uint16_t", "float32": "float", "float64": "double", "complex64": "uint64_t"}
_STEPS, _STEPS_WITH_STATE = 1, 4
# Of a tensor's largest value. CPUs add floats in different orders, and only some fuse the product into the sum.
_FLOAT_TOLERANCE = 2**-10


def check_name(name: str) -> None:
    is_identifier = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,99}", name)
    require(is_identifier, f"--name must be a letter and then up to 99 letters, digits or underscores, got {name!r}")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Whatever else the folder has stays. No file is replaced until all have been written."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file; give the name of a folder" if isinstance(error, FileExistsError) else error.strerror
        raise ValidationError(f"cannot write {folder}: {cause}") from error
    with ExitStack() as drafts:
        for name, contents in files.items():
            file = drafts.enter_context(atomic_file(folder / name))
            file.write(contents)
            file.flush()


def library_files(compiled: DeviceModel, tested: Model | None = None) -> dict[str, bytes]:
    """With a self-test, if given the model that is to supply its golden values."""
    files = {f"{compiled.name}.o": compiled.object.code, f"{compiled.name}.h": _header(compiled).encode()}
    return files | ({f"{compiled.name}_self_test.c": _self_test(compiled, tested).encode()} if tested else {})


def _ends(compiled: DeviceModel) -> dict[str, TensorInfo]:
    roles = {"input": compiled.inputs, "output": compiled.outputs}
    return {f"{role}{index}": info for role, infos in roles.items() for index, info in enumerate(infos)}


def _header(compiled: DeviceModel) -> str:
    name, prefix, code, ends = compiled.name, compiled.name.upper(), compiled.object, _ends(compiled)
    tensors = "".join(f"\n{_macros(f'{prefix}_{end.upper()}', info)}" for end, info in ends.items())
    parameters = "".join(f", {'const ' * end.startswith('input')}void *{end}" for end in ends)
    return f"""\
/* {name}.o: compiled for {compiled.device.name}, with rounding {compiled.rounding}, by acl-jax {__version__}. */
#ifndef {prefix}_ACL_JAX_H
#define {prefix}_ACL_JAX_H

#include <stdint.h>

#define {prefix}_ARENA_BYTES {code.arena_bytes}
#define {prefix}_ARENA_ALIGNMENT {ALIGNMENT}
#define {prefix}_STATE_BYTES {code.state_bytes} /* The arena's first bytes. The others are free between runs. */
#define {prefix}_STACK_BYTES {code.stack_bytes} /* At most. */
#define {prefix}_INPUTS {len(compiled.inputs)}
#define {prefix}_OUTPUTS {len(compiled.outputs)}
{tensors}
#ifdef __cplusplus
extern "C" {{
#endif

/* Call it once before the first run, and again to clear the model's state. */
void {name}_reset(void *arena);

/* Each tensor is dense, in row-major order, and aligned for its type. No output may overlap another argument. */
void {name}_run(void *arena{parameters});

#ifdef __cplusplus
}}
#endif

#endif
"""


def _macros(prefix: str, info: TensorInfo) -> str:
    """A real value is (stored - ZERO_POINT) * SCALE."""
    values = {"BYTES": size_of(info), "TYPE": _c_type(info.dtype), "RANK": info.ndim, "SHAPE": _list(info.shape or [1])}
    if quant := info.quant:
        scales, zero_points = [f"{scale!r}f" for scale in np.ravel(quant.scale).tolist()], np.ravel(quant.zero_point)
        if quant.axis is None:
            values |= {"SCALE": scales[0], "ZERO_POINT": f"({zero_points[0]})"}
        else:
            values |= {
                "QUANTIZED_AXIS": quant.axis,
                "SCALES": _list(scales),
                "ZERO_POINTS": _list(zero_points.tolist()),
            }
    # A name must not end the comment, open another, or hold a trigraph.
    name = json.dumps(info.name or "").replace("*/", "*\\u002f").replace("/*", "\\u002f*").replace("??", "?\\u003f")
    lines = [f"/* {info.dtype}{list(info.shape)} {name} */", *(f"#define {prefix}_{k} {v}" for k, v in values.items())]
    return "".join(f"{line}\n" for line in lines)


def _c_type(dtype: np.dtype) -> str:
    """A type that C lacks is given as its bits."""
    return _C_TYPES.get(dtype.name, f"{dtype}_t")


def _list(values: Sequence[object]) -> str:
    return f"{{{', '.join(map(str, values))}}}"


def _self_test(compiled: DeviceModel, model: Model) -> str:
    name, prefix, ends = compiled.name, compiled.name.upper(), _ends(compiled)
    steps = list(_golden_steps(model))
    pieces = [f"state{index}" for index in range(len(compiled.object.state_starts))]
    golden = dict(zip((*ends, *pieces), map(np.stack, zip(*steps, strict=True)), strict=True))
    outputs = [end for end in ends if end.startswith("output")]
    places = {end: end for end in outputs}
    places |= {piece: f"arena + {start}" for piece, start in zip(pieces, compiled.object.state_starts, strict=True)}
    arguments = "".join(f", {end}" if end in outputs else f", golden_{end}[step]" for end in ends)
    declarations = [
        *(_golden_array(end, array) for end, array in golden.items()),
        *(f"static {prefix}_{end.upper()}_TYPE {end}[{max(ends[end].size, 1)}];" for end in outputs),
    ]
    is_exact = not _rounds_floats(model)
    checks = [
        f'wrong += count_wrong("{end}", step, {place}, golden_{end}[step], {golden[end][0].nbytes}, '
        f"{_tolerance(golden[end], is_exact):#.3g}f);"
        for end, place in places.items()
    ]
    new_line = "\n"
    return f"""\
/* Runs {name}.o on golden inputs, and compares its outputs and its state with those that the model gives in Python.
 * To call {name}_self_test() from your own program, compile this file with -D{prefix}_SELF_TEST_NO_MAIN. */
#include <stdio.h>
#include <string.h>

#include "{name}.h"

{new_line.join(declarations)}
static unsigned char arena[{prefix}_ARENA_BYTES] __attribute__((aligned({prefix}_ARENA_ALIGNMENT)));

/* Bytes that differ; or, with a tolerance, floats that differ by more. */
static long count_wrong(const char *what, int step, const void *got, const void *golden, long bytes, float tolerance) {{
    const char *ours = (const char *)got, *theirs = (const char *)golden;
    long wrong = 0, size = tolerance > 0 ? 4 : 1;
    for (long at = 0; at < bytes; at += size) {{
        float a = 0, b = 0;
        if (memcmp(ours + at, theirs + at, size) == 0) continue;
        memcpy(&a, ours + at, size);
        memcpy(&b, theirs + at, size);
        wrong += !(tolerance > 0 && ((a - b <= tolerance && b - a <= tolerance) || (a != a && b != b)));
    }}
    if (wrong) printf("{name}: %s is wrong in %ld places at step %d\\n", what, wrong, step);
    return wrong;
}}

/* Returns 0 if all is well. */
int {name}_self_test(void) {{
    long wrong = 0;
    memset(arena, 0xA5, sizeof arena);
    {name}_reset(arena);
    for (int step = 0; step < {len(steps)}; step++) {{
        {name}_run(arena{arguments});
        {f"{new_line}        ".join(checks)}
    }}
    printf("{name}: self-test %s\\n", wrong ? "FAILED" : "passed");
    return wrong != 0;
}}

#ifndef {prefix}_SELF_TEST_NO_MAIN
int main(void) {{ return {name}_self_test(); }}
#endif
"""


def _golden_steps(model: Model) -> Iterator[list[np.ndarray]]:
    """Each step's inputs, outputs and state after it."""
    rng, graph = np.random.default_rng(0), model.compiled.source
    types = [graph.tensors[tensor].dtype for tensor in graph.outputs]
    state = model.initial_state()
    for _ in range(_STEPS_WITH_STATE if state else _STEPS):
        inputs = [_random_input(rng, info) for info in model.inputs]
        state, outputs = model.step(state, *inputs)
        results = (*(outputs if isinstance(outputs, tuple) else [outputs]), *dict(state).values())
        yield [*inputs, *(np.asarray(result).astype(dtype) for result, dtype in zip(results, types, strict=True))]


def _random_input(rng: np.random.Generator, info: TensorInfo) -> np.ndarray:
    if info.dtype.kind not in "iu":
        return np.asarray(rng.random(info.shape) < 0.5 if info.dtype == bool else rng.random(info.shape), info.dtype)
    limits = np.iinfo(info.dtype if info.dtype.itemsize <= 2 else np.uint8)
    return np.asarray(rng.integers(limits.min, limits.max, info.shape, info.dtype, endpoint=True))


def _rounds_floats(model: Model) -> bool:
    graph = model.graph
    computing = (n for n in graph.nodes if not n.op.converts and n.op.scales not in (Scales.KEPT, Scales.JOINED))
    return any(graph.tensors[node.outputs[0]].dtype.kind == "f" for node in computing)


def _tolerance(golden: np.ndarray, is_exact: bool) -> np.float32:
    if is_exact or golden.dtype != np.float32:
        return np.float32(0)
    return _FLOAT_TOLERANCE * np.abs(golden[np.isfinite(golden)]).max(initial=2**-100)


def _golden_array(name: str, steps: np.ndarray) -> str:
    """As bits, which C reads back exactly."""
    words = steps.reshape(len(steps), -1).view(f"u{steps.itemsize}")
    rows = (textwrap.fill(" ".join(f"{word:#x}," for word in row or [0]), 116) for row in words.tolist())
    body = "".join(f"{{\n{textwrap.indent(row, '    ')}\n}}, " for row in rows).removesuffix(", ")
    return f"static const {words.dtype}_t golden_{name}[{len(words)}][{max(words.shape[1], 1)}] = {{{body}}};"
