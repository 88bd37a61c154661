"""Activation functions: fused where the schema can, else LiteRT's own operator, else put together from others."""

import numpy as np

from acl_jax.core.activation import IDENTITY, Activation, ActivationLike, as_activation
from acl_jax.core.errors import require
from acl_jax.core.quantization import Quantization
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.kinds import OPS
from acl_jax.graph.opdef import Context
from acl_jax.quant.rounding import clamp_range
from acl_jax.quant.table import tabulate
from acl_jax.tflite.export.draft import Draft, Stored
from acl_jax.tflite.export.site import Site
from acl_jax.tflite.schema import enum_numbers

FUSED_OPTION = "fused_activation_function"
_CLAMPS: dict[tuple[float, float] | None, str] = {(0, np.inf): "RELU", (0, 6): "RELU6", (-1, 1): "RELU_N1_TO_1"}
_OPERATORS = {
    Activation(name): name.upper()
    for name in ("abs", "elu", "gelu", "hard_swish", "logistic", "sqrt", "square", "tanh")
} | {Activation("gelu_tanh"): "GELU"}


def fused_number(function: Activation) -> int:
    """The schema's number for an activation that an operator can apply itself; for any other, that of none."""
    return enum_numbers("ActivationFunctionType")[_CLAMPS.get(function.bounds, "NONE")]


def emit_activated(
    site: Site, code: str, *inputs: Stored | None, activation: ActivationLike, **options: object
) -> Stored:
    """An operator that has a fused activation, followed by whatever it cannot fuse."""
    function = as_activation(activation)
    result = site.emit(code, *inputs, **options, **{FUSED_OPTION: fused_number(function)})
    return result if fused_number(function) else activate_stored(site.draft, result, function)


def activate_stored(draft: Draft, x: Stored, function: Activation) -> Stored:
    """A layer's own activation, which keeps the quantization."""
    if function.bounds:
        return _clamped(draft, x, function.bounds)
    if not x.info.quant:
        return _in_floats(draft, x, function)
    table = tabulate(lambda codes: x.info.quantize(function(x.info.dequantize(codes))), x.info.dtype)
    return _quantized(draft, x, function, x.info, table)


def activation(site: Site, *, function: ActivationLike) -> Stored:
    (x,), output, applied = site.follow(), site.output, as_activation(function)
    if applied.bounds in _CLAMPS and (x.info.dtype, _CLAMPS[applied.bounds]) != (np.int16, "RELU_N1_TO_1"):
        return site.emit(_CLAMPS[applied.bounds], x)
    if not output.quant or (applied.bounds and output.quant == x.info.quant):
        return activate_stored(site.draft, x, applied)
    return _quantized(site.draft, x, applied, output, table_of("activation", x.info, output, function=applied))


def require_quant(output: TensorInfo, scale: float, code: str, zero_point: int = -128) -> None:
    """Some of LiteRT's kernels have one quantization for their result. `zero_point` is for a signed type."""
    if output.quant:
        needed = (
            Quantization(scale, zero_point) if output.dtype == np.int16 else _fixed_quant(output, scale, zero_point)
        )
        require(output.quant == needed, f"LiteRT's {code} needs out_quant={needed}, got {output.quant}")


def look_up(draft: Draft, x: Stored, table: np.ndarray, output: TensorInfo) -> Stored:
    """Any function of a stored value, exactly, at the price of operators that accelerators seldom have."""
    positions = TensorInfo(x.info.shape, np.int32)
    index = draft.emit("CAST", [x], positions)
    if least := np.iinfo(x.info.dtype).min:
        index = draft.emit("ADD", [index, draft.integers(-least)], positions)
    return draft.emit("GATHER", [draft.constant(table, output.quant), index], output)


def _fixed_quant(output: TensorInfo, scale: float, zero_point: int) -> Quantization:
    return Quantization(scale, zero_point + (128 if output.dtype == np.uint8 else 0))


def table_of(kind: str, x: TensorInfo, output: TensorInfo, /, **options: object) -> np.ndarray:
    """What an operator makes of each of the values that x can hold."""
    codes = TensorInfo((256**x.dtype.itemsize, 1, 1, 1), x.dtype, quant=x.quant)
    run = OPS[kind](Context(output.quant), codes, **options).run
    return tabulate(lambda values: run(values.reshape(codes.shape)).ravel(), x.dtype)


def _quantized(draft: Draft, x: Stored, function: Activation, output: TensorInfo, table: np.ndarray) -> Stored:
    """An activation node has the bits of LiteRT's operator where there is one, but a layer's activation may not."""
    has_operator = _has_quantized_operator(function, x.info, output)
    if has_operator and np.array_equal(table, table_of("activation", x.info, output, function=function)):
        return _own_operator(draft, x, function, output)
    return look_up(draft, x, table, output)


def _has_quantized_operator(function: Activation, x: TensorInfo, output: TensorInfo) -> bool:
    assert x.quant
    assert output.quant
    match _OPERATORS.get(function):
        case _ if x.dtype == np.int16 and (x.zero_point or output.zero_point):
            return False
        case "LOGISTIC" | "TANH" if x.dtype == np.int16:
            return output.quant == Quantization(2**-15)
        case name if name and x.dtype == np.int16:
            return name in ("ABS", "GELU")
        case "LOGISTIC":
            return output.quant == _fixed_quant(output, 1 / 256, -128)
        case "TANH":
            return output.quant == _fixed_quant(output, 1 / 128, 0)
        case "ELU" | "GELU":
            return x.dtype == np.int8
        case "HARD_SWISH":
            return x.quant.scale / 128 < output.quant.scale
    return function.name == "leaky_relu"


def _own_operator(draft: Draft, x: Stored, function: Activation, output: TensorInfo) -> Stored:
    if function.name == "leaky_relu":
        return draft.emit("LEAKY_RELU", [x], output, alpha=function.a)
    options = {"approximate": True} if function.name == "gelu_tanh" else {}
    return draft.emit(_OPERATORS[function], [x], output, **options)


def _clamped(draft: Draft, x: Stored, bounds: tuple[float, float]) -> Stored:
    info = x.info
    if info.dtype.kind == "f":
        ends, unbounded = bounds, IDENTITY.bounds
    else:
        limits = np.iinfo(info.dtype)
        unbounded = (limits.min, limits.max)
        ends = clamp_range(bounds, info.quant, info.dtype) if info.quant else tuple(np.clip(bounds, *unbounded))
    for code, end, loosest in zip(("MAXIMUM", "MINIMUM"), ends, unbounded or (), strict=True):
        if end != loosest:
            x = draft.emit(code, [x, draft.constant(np.array(end, info.dtype), info.quant)], info)
    return x


def _in_floats(draft: Draft, x: Stored, function: Activation) -> Stored:
    if function in _OPERATORS or function.name == "leaky_relu":
        return _own_operator(draft, x, function, x.info)

    def op(code: str, *operands: Stored | float | None) -> Stored:
        inputs = [each if isinstance(each, Stored) else draft.constant(np.float32(each)) for each in operands]
        return draft.emit(code, inputs, x.info)

    def times(y: Stored, factor: float | None) -> Stored:
        return y if factor == 1 else op("MUL", y, factor)

    a, b = function.a, function.b
    recipes = {
        "elu": lambda: op("ADD", op("RELU", x), times(op("ELU", op("MINIMUM", x, 0)), a)),
        "linear": lambda: op("ADD", times(x, a), b),
        # relu(x) + log(1 + exp(-|x|)), which cannot overflow.
        "soft_relu": lambda: op("ADD", op("RELU", x), op("LOG", op("ADD", op("EXP", op("NEG", op("ABS", x))), 1))),
        "swish": lambda: op("MUL", x, op("LOGISTIC", times(x, a))),
        "tanh": lambda: times(op("TANH", times(x, b)), a),
    }
    return recipes[function.name]()
