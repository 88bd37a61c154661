"""The operators that are layer functions. `configure` is their shape rule, and its plan is what runs.

Unlike the functions, they also take a float32 x with int8 weights, as a dynamic-range model has them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from acl_jax.codegen.host import host_target
from acl_jax.core import layout as layouts
from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import flag, require
from acl_jax.core.quantization import Quantization
from acl_jax.core.target import Target
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import is_quantized, single_quant
from acl_jax.graph.opdef import Computation, Context, Scales, op
from acl_jax.ops import functions
from acl_jax.ops.dynamic import DynamicLayer, is_dynamic, require_symmetric
from acl_jax.ops.layer import Layer, WeightedLayer
from acl_jax.ops.plan import Plan, select
from acl_jax.ops.pooling import Pooling
from acl_jax.ops.stages import describe
from acl_jax.ops.transposed import TransposedConvolution

_weighted_op = partial(op, weighted=True, clamps_floats=True, scales=Scales.OWN, takes_out_quant=True)


@_weighted_op(layer_function=functions.conv2d, absorbs_activation=True)
def conv2d(
    context: Context, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, **options: object
) -> Computation:
    """`acl.conv2d`: x [N, H, W, C] and w [KH, KW, C / groups, O] give [N, OH, OW, O]."""
    return _weighted(functions.conv2d, context, x, w, bias, options)


@_weighted_op(layer_function=functions.depthwise_conv2d, absorbs_activation=True)
def depthwise_conv2d(
    context: Context, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, **options: object
) -> Computation:
    """`acl.depthwise_conv2d`: x [N, H, W, C] and w [KH, KW, 1, C * M] give [N, OH, OW, C * M]."""
    return _weighted(functions.depthwise_conv2d, context, x, w, bias, options)


@_weighted_op(layer_function=functions.conv2d_transpose)
def conv2d_transpose(
    context: Context, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None = None, **options: object
) -> Computation:
    """`acl.conv2d_transpose`, the adjoint of `conv2d` with the same w, stride and padding."""
    return _weighted(functions.conv2d_transpose, context, x, w, bias, options)


@_weighted_op(layer_function=functions.fully_connected, absorbs_activation=True)
def fully_connected(
    context: Context,
    x: TensorInfo,
    w: TensorInfo,
    bias: TensorInfo | None = None,
    *,
    keepdims: bool = False,
    asymmetric: bool = False,
    **options: object,
) -> Computation:
    """`acl.fully_connected`: x [N, K] and w [K, O] give [N, O]. With `keepdims`, x [..., K] gives [..., O].

    As in LiteRT, the rows of K values may straddle the axes of x. With int8 weights, each row of a float32 x is
    quantized as it is used: about zero, or over its own range if `asymmetric`.
    """
    depth = w.shape[options.get("weights_layout") == "OI" or w.layout == "OI"] if w.ndim == 2 else 0
    straddles = depth and x.size % depth == 0 and all(math.prod(x.shape[i:]) != depth for i in range(x.ndim))
    rows = replace(x, shape=(x.size // depth, depth), layout=None) if straddles else x
    computation = _weighted(functions.fully_connected, context, rows, w, bias, options, asymmetric)
    (output,) = computation.outputs
    if flag("keepdims", keepdims) and x.ndim != 2:
        require(x.shape[-1:] == (depth,), f"with keepdims the last axis of x must hold {depth} inputs, got {x.shape}")
        output = replace(output, shape=(*x.shape[:-1], output.shape[-1]))
        return replace(
            computation,
            outputs=(output,),
            run=lambda x, packed: computation.run(x, packed).reshape(*x.shape[:-1], output.shape[-1]),
        )
    if straddles:
        return replace(computation, run=lambda x, packed: computation.run(x.reshape(rows.shape), packed), batched=False)
    return computation


@op(
    clamps_floats=True,
    scales=Scales.KEPT,
    takes_out_quant=True,
    layer_function=functions.pool2d,
    internal_options=("requantize", "padding_was_input"),
)
def pool2d(
    context: Context,
    x: TensorInfo,
    *,
    activation: ActivationLike = None,
    requantize: bool = True,
    padding_was_input: bool = False,
    **options: object,
) -> Computation:
    """`acl.pool2d`: x [N, H, W, C] gives [N, OH, OW, C]. `activation` may be one of the ReLUs."""
    # Without `requantize`, stored values are pooled as they are whatever the output's quantization, as in LiteRT.
    plan = _plan(functions.pool2d, context if requantize else Context(None, context.rounding), x, **options)
    layer = plan.layer
    assert isinstance(layer, Pooling)
    if padding_was_input:
        plan = replace(plan, layer=replace(layer, padding_was_input=True))
    output, bounds = context.output(plan.output), as_activation(activation).bounds
    require(bounds, f"a pool's activation must be a ReLU, got {activation!r}")
    quant = single_quant("the output", output) if activation is not None and is_quantized(output) else None

    def run(x: jax.Array) -> jax.Array:
        pooled = plan.apply(x)
        if activation is None:
            return pooled
        if quant:
            return pooled.clip(*layer.activation_range(bounds, quant))
        return as_activation(activation)(pooled).astype(output.dtype)

    return Computation((output,), run, batched=True, plan=plan)


def bias_quant(x: Quantization, w: Quantization, channels: int) -> Quantization:
    """The quantization of a layer's integer bias."""
    scales = np.maximum(x.scales * w.scales, np.finfo(np.float32).tiny)
    return Quantization(np.resize(scales, channels), axis=0)


def _plan(function: Callable[..., object], context: Context, *operands: TensorInfo | None, **options: object) -> Plan:
    layer, method = describe(
        function, *operands, out_quant=context.out_quant, rounding=context.rounding.name, **options
    )
    return _chosen(context, method, layer)


def _chosen(context: Context, method: object, layer: Layer) -> Plan:
    if isinstance(method, str) and method == "auto":
        return Plan(layer, select(layer, context.target, in_a_model=True), context.target or Target("cpu"))
    return Plan.of(layer, method, context.target or host_target())


def _weighted(
    function: Callable[..., object], context: Context, x: TensorInfo, w: TensorInfo, bias: TensorInfo | None,
    options: dict[str, object], asymmetric: bool = False,
) -> Computation:  # fmt: skip
    options = _full_precision(options)
    if not is_dynamic(x, w):
        return _computation(_plan(function, context, x, w, bias, **options))
    require_symmetric(w)
    plan = _plan(function, context, x, replace(w, dtype=x.dtype, quant=None), bias, **options)
    assert isinstance(plan.layer, WeightedLayer)
    eight_bit, method = describe(function, replace(x, dtype=w.dtype), w, **options | {"activation": None})
    assert isinstance(eight_bit, WeightedLayer)
    dynamic = DynamicLayer(plan.layer, eight_bit, flag("asymmetric", asymmetric), partial(_chosen, context, method))
    fields = vars(_computation(replace(plan, method=dynamic.sums.method)))
    return replace(DynamicComputation(**fields, dynamic=dynamic), run=dynamic.run, pack=dynamic.pack)


@dataclass(frozen=True, kw_only=True)
class DynamicComputation(Computation):
    """Its `plan` only describes the layer, as if its weights were dequantized."""

    dynamic: DynamicLayer


def _computation(plan: Plan) -> Computation:
    layer = plan.layer
    assert isinstance(layer, WeightedLayer)
    # Each weight is used once for each pixel or row of the output; in a transposed convolution, of the input.
    positions = layer.output.size // layer.output_channels
    if isinstance(layer, TransposedConvolution):
        positions = layer.x.size // layer.x.shape[layouts.axis(layer.layout, "C")]
    return Computation(
        outputs=(layer.output,),
        run=plan.apply,
        pack=plan.pack,
        batched=layer.x.ndim > 1,
        plan=plan,
        multiply_accumulates=positions * layer.w.size,
    )


def _full_precision(options: dict[str, object]) -> dict[str, object]:
    """A GPU multiplies float32 with 10 bits of mantissa by default, which no other runtime of these models does."""
    return options | {"precision": options.get("precision") or "highest"}
