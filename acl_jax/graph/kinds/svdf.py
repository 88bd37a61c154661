"""SVDF, the layer of small keyword spotters."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np

from acl_jax.codegen.isa import ISAS
from acl_jax.codegen.kernels.layer import Array
from acl_jax.codegen.kernels.svdf import SvdfStep
from acl_jax.core.activation import ActivationLike, as_activation
from acl_jax.core.errors import flag, integer, require
from acl_jax.core.recurrence import Rescaling, Svdf
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.graph.checks import require_type, single_quant
from acl_jax.graph.opdef import Computation, Context, op
from acl_jax.kernels import svdf as kernels
from acl_jax.quant.lstm_ratios import ratio


@dataclass(frozen=True, kw_only=True)
class SvdfComputation(Computation):
    svdf: Svdf


@op(several_outputs=True, takes_out_quant=True)
def svdf(
    context: Context,
    x: TensorInfo,
    state: TensorInfo,
    w: TensorInfo,
    time_w: TensorInfo,
    bias: TensorInfo | None = None,
    *,
    rank: int = 1,
    activation: ActivationLike = None,
    asymmetric: bool = False,
) -> Computation:
    """One step of a stream: from x [B, F] and the state [B, N * M] to y [B, N / rank] and the next state.

    w [N, F] gives each of N filters a new feature, and time_w [N, M] weighs its last M. A float layer with an int8 w
    quantizes x, about zero or `asymmetric`ally. An int8 layer has its state and time_w in int16 or int8. As in LiteRT,
    it applies no activation: the range of y does that.
    """
    require(
        x.ndim == w.ndim == time_w.ndim == 2 and x.size and w.size and time_w.size,
        f"x, w and time_w must be matrices that are not empty, got shapes {x.shape}, {w.shape} and {time_w.shape}",
    )
    (streams, inputs), (filters, memory), rank = x.shape, time_w.shape, integer("rank", rank, minimum=1)
    require(filters % rank == 0, f"rank must divide the {filters} filters, got {rank}")
    require_type("x", x, (np.float32, np.int8))
    is_integer, units = x.dtype == np.int8, filters // rank
    sum_dtype = np.int32 if is_integer else np.float32
    for name, info, shape, dtypes in (
        ("state", state, (streams, filters * memory), (np.int16, np.int8) if is_integer else (np.float32,)),
        ("w", w, (filters, inputs), (np.int8,) if is_integer else (np.float32, np.int8)),
        ("time_w", time_w, time_w.shape, (state.dtype,)),
        ("bias", bias or TensorInfo((units,), sum_dtype), (units,), (sum_dtype,)),
    ):
        require_type(name, info, dtypes)
        require(info.shape == shape, f"{name} must have shape {shape}, got {info.shape}")

    output = context.output(x, (streams, units))
    layer = Svdf(x.dtype, state.dtype, streams, inputs, units, rank, memory, as_activation(activation))
    if is_integer:
        layer = _quantized(context, layer, x=x, w=w, state=state, time_w=time_w, y=output)
    elif w.dtype == np.int8:
        layer = replace(layer, scale=single_quant("w", w).scale, asymmetric=flag("asymmetric", asymmetric))
    isa = ISAS.get(str(context.target.isa)) if context.target else None
    matrix = SvdfStep(isa, layer).matrix if isa else None

    def pack(w: Array, time_w: Array, bias: Array | None = None) -> tuple[Array, Array, Array | np.ndarray]:
        return matrix.pack(w[None]) if matrix else w, time_w, np.zeros(units, sum_dtype) if bias is None else bias

    def run(x: jax.Array, state: jax.Array, packed: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        w, time_w, bias = map(jnp.asarray, packed)
        return kernels.svdf(layer, x, state, matrix.unpack(w)[0] if matrix else w, time_w, bias)

    outputs, products = (output, Context().output(state)), streams * (w.size + time_w.size)
    return SvdfComputation(outputs, run, pack, activations=2, batched=True, multiply_accumulates=products, svdf=layer)


def _quantized(context: Context, layer: Svdf, **infos: TensorInfo) -> Svdf:
    x, w, state, time_w, y = (single_quant(name, info) for name, info in infos.items())
    rounding = context.rounding
    is_micro = layer.state_dtype == np.int8 or rounding.name == "tflite_micro"  # LiteRT's state is always about 0.
    features = ratio(rounding.quotient([x.scale, w.scale], [state.scale]), rounding)
    time = ratio(rounding.quotient([state.scale, time_w.scale], [y.scale]), rounding)
    return replace(
        layer,
        features=Rescaling(x.zero_point, (features,)),
        time=Rescaling(state.zero_point if is_micro else 0, (time,)),
        zero_point=y.zero_point,
    )
