"""The public layer functions. Each is pure and jitted inside."""

from functools import partial
from typing import Any

import jax

from acl_jax.codegen.host import host_target
from acl_jax.core.activation import ActivationLike
from acl_jax.core.errors import PairLike
from acl_jax.core.geometry import PaddingLike
from acl_jax.core.primitives import by_platform
from acl_jax.core.quantization import Quantization
from acl_jax.core.target import Target
from acl_jax.core.tensor import Operand, Tensor, as_argument, elements, settled
from acl_jax.ops.convolution import Convolution, describe_conv2d, describe_depthwise_conv2d
from acl_jax.ops.dense import describe_fully_connected
from acl_jax.ops.layer import Layer
from acl_jax.ops.methods.xla import accumulate
from acl_jax.ops.plan import Plan, bias_argument, select, target_of
from acl_jax.ops.pooling import describe_pool2d
from acl_jax.ops.routes import OnFastest
from acl_jax.ops.transposed import TransposedConvolution, describe_conv2d_transpose


def conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = "VALID",
    dilation: PairLike = 1,
    groups: int = 1,
    layout: str | None = None,
    weights_layout: str | None = None,
    activation: ActivationLike = None,
    method: str = "auto",
    precision: Any = None,
    out_quant: Quantization | None = None,
    rounding: str = "tflite",
    out: Tensor | None = None,
) -> Any:
    """Convolve x [N, H, W, C] with w [KH, KW, C/groups, O], add bias [O] and activate, giving [N, OH, OW, O].

    With `layout="NCHW"` the weights default to "OIHW". `padding` is "SAME", "VALID", an integer or
    ((top, bottom), (left, right)). An int8 or uint8 layer takes its quantization from `Tensor`s and an int32 bias; it
    returns int32 accumulators unless there is an `out_quant`. An int16 layer needs an `out_quant`, and its bias may
    be a NumPy array of int64. The result is a `Tensor` if `x` or `out` is one.

    >>> x = acl.Tensor(np.full((1, 4, 4, 2), 5, np.int8), quant=acl.Quantization(0.5, zero_point=1))
    >>> w = acl.Tensor(np.ones((3, 3, 2, 1), np.int8), quant=acl.Quantization(0.25))
    >>> conv2d(x, w, stride=2, padding="SAME", out_quant=acl.Quantization(1.0)).array[0, :, :, 0].tolist()
    [[9, 6], [6, 4]]
    """
    layer = describe_conv2d(
        x, w, bias, stride=stride, padding=padding, dilation=dilation, groups=groups, layout=layout,
        weights_layout=weights_layout, activation=activation, precision=precision, out_quant=out_quant,
        rounding=rounding, out=out,
    )  # fmt: skip
    return _call(layer, method, x, w, bias, out)


def depthwise_conv2d(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = "VALID",
    dilation: PairLike = 1,
    layout: str | None = None,
    weights_layout: str | None = None,
    activation: ActivationLike = None,
    method: str = "auto",
    precision: Any = None,
    out_quant: Quantization | None = None,
    rounding: str = "tflite",
    out: Tensor | None = None,
) -> Any:
    """Convolve each channel of x [N, H, W, C] with its own M kernels of w [KH, KW, 1, C*M], giving [N, OH, OW, C*M].

    Output channel c*M + m reads input channel c. The other arguments are `conv2d`'s.

    >>> depthwise_conv2d(np.ones((1, 8, 8, 4), np.float32), np.ones((3, 3, 1, 8), np.float32)).shape
    (1, 6, 6, 8)
    """
    layer = describe_depthwise_conv2d(
        x, w, bias, stride=stride, padding=padding, dilation=dilation, layout=layout, weights_layout=weights_layout,
        activation=activation, precision=precision, out_quant=out_quant, rounding=rounding, out=out,
    )  # fmt: skip
    return _call(layer, method, x, w, bias, out)


def conv2d_transpose(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    stride: PairLike = 1,
    padding: PaddingLike = "VALID",
    dilation: PairLike = 1,
    groups: int = 1,
    output_size: PairLike | None = None,
    layout: str | None = None,
    weights_layout: str | None = None,
    activation: ActivationLike = None,
    method: str = "auto",
    precision: Any = None,
    out_quant: Quantization | None = None,
    rounding: str = "tflite",
    out: Tensor | None = None,
) -> Any:
    """The adjoint of `conv2d` with the same w [KH, KW, C/groups, O]: from x [N, OH, OW, O] to [N, H, W, C].

    `output_size` is (H, W), any size that `conv2d` takes to x's. It defaults to x's times the stride for "SAME", and
    otherwise to the smallest. bias is [C], and per-channel scales run along the I of w. The other arguments are
    `conv2d`'s.

    >>> x, w = np.float32([1, 10]).reshape(1, 1, 2, 1), np.float32([1, 2, 3]).reshape(1, 3, 1, 1)
    >>> conv2d_transpose(x, w, stride=2).ravel().tolist()
    [1.0, 2.0, 13.0, 20.0, 30.0]
    """
    layer = describe_conv2d_transpose(
        x, w, bias, stride=stride, padding=padding, dilation=dilation, groups=groups, output_size=output_size,
        layout=layout, weights_layout=weights_layout, activation=activation, precision=precision, out_quant=out_quant,
        rounding=rounding, out=out,
    )  # fmt: skip
    return _call(layer, method, x, w, bias, out)


def fully_connected(
    x: Operand,
    w: Operand,
    bias: Operand | None = None,
    *,
    weights_layout: str = "IO",
    activation: ActivationLike = None,
    precision: Any = None,
    out_quant: Quantization | None = None,
    rounding: str = "tflite",
) -> Any:
    """Multiply x [N, K] by w [K, O], add bias [O] and activate, giving [N, O].

    An x of another rank is flattened to rows of K, in its own order. The other arguments are `conv2d`'s.

    >>> fully_connected(np.ones((2, 2, 2, 3), np.int8), np.ones((12, 1), np.int8)).tolist()
    [[12], [12]]
    """
    layer = describe_fully_connected(
        x, w, bias, weights_layout=weights_layout, activation=activation, precision=precision, out_quant=out_quant,
        rounding=rounding,
    )  # fmt: skip
    return _call(layer, "auto", x, w, bias)


def pool2d(
    x: Operand,
    kind: str,
    size: PairLike,
    *,
    stride: PairLike | None = None,
    padding: PaddingLike = "VALID",
    ceil_mode: bool = False,
    exclude_padding: bool = True,
    layout: str | None = None,
    out_quant: Quantization | None = None,
    rounding: str = "tflite",
    out: Tensor | None = None,
) -> Any:
    """Take the "max", "avg" or "l2" of each window of x [N, H, W, C], giving [N, OH, OW, C].

    `stride` defaults to `size`. Without `exclude_padding`, padding counts towards an average as real zeros; what
    `ceil_mode` adds beyond it never does. A quantized pool keeps the input's quantization unless given `out_quant`.

    >>> pool2d(np.arange(16, dtype=np.uint8).reshape(1, 4, 4, 1), "avg", 2)[0, :, :, 0].tolist()
    [[3, 5], [11, 13]]
    """
    layer = describe_pool2d(
        x, kind=kind, size=size, stride=stride, padding=padding, ceil_mode=ceil_mode, exclude_padding=exclude_padding,
        layout=layout, out_quant=out_quant, rounding=rounding, out=out,
    )  # fmt: skip
    return _call(layer, "auto", x, out=out)


def _call(
    layer: Layer,
    method: object,
    x: Operand,
    w: Operand | None = None,
    bias: Operand | None = None,
    out: Tensor | None = None,
) -> Any:
    plan = Plan.of(layer, method, target_of())
    operands = [as_argument(x), as_argument(w), bias_argument(layer, bias), as_argument(out)]
    return settled((_run_fastest if method == "auto" else _run)(plan, *operands), jax.tree.leaves(operands))


@partial(jax.jit, static_argnums=0)
def _run(plan: Plan, x: Operand, w: Operand | None, bias: Operand | None, out: Tensor | None) -> Any:
    return plan.deliver(plan.run_steps(x, plan.pack(w, bias), out).last, x, out)


@partial(jax.jit, static_argnums=0)
def _run_fastest(plan: Plan, x: Operand, w: Operand | None, bias: Operand | None, out: Tensor | None) -> Any:
    """The choice waits until the platform being compiled for is known. On JAX's own platform it is the plan's."""
    layer = plan.layer.applied_to(elements(x))

    def on(target: Target | None, x: jax.Array, *parameters: jax.Array) -> jax.Array:
        chosen = Plan(layer, select(layer, target), target or plan.target)
        if (
            isinstance(layer, Convolution | TransposedConvolution)
            and not layer.is_integer
            and chosen.method != "native"
        ):
            return _convolve_floats(layer, x, *parameters)
        return elements(chosen.run_steps(x, chosen.pack(*parameters)).last)

    targets = {"one_cpu": host_target(), "cpu": Target("cpu"), "cuda": host_target("gpu"), "default": None}
    arrays = [elements(operand) for operand in (x, w, bias) if operand is not None]
    if layer.name == "pool2d":  # It has one method.
        return plan.deliver(on(None, *arrays), x, out)
    forms = {key: partial(on, target) for key, target in targets.items()}
    result_type = jax.ShapeDtypeStruct(layer.output.shape, layer.output.dtype)
    return plan.deliver(by_platform(forms, *arrays, types=result_type), x, out)


def _convolve_floats(
    layer: Convolution | TransposedConvolution, x: jax.Array, w: jax.Array, bias: jax.Array | None = None
) -> jax.Array:
    """Through our primitive, whose routes ask `select` too, and whose gradients have kernels of their own."""
    kernel = layer.as_kernel(w) if isinstance(layer, TransposedConvolution) else w
    total = accumulate(layer, layer.widen(x), layer.widen(kernel), OnFastest.for_layer(layer))
    return layer.finish(total, layer.packed(None, w, bias), layer.layout)
