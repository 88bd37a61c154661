"""The description and shape rule of a fully connected layer."""

import math
from dataclasses import dataclass
from typing import Any

from acl_jax.core import layout as layouts
from acl_jax.core.errors import ValidationError, require
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.ops.layer import WeightedLayer, activation_info
from acl_jax.ops.weights import weighted_fields, weights_info
from acl_jax.quant.rounding import Arithmetic


@dataclass(frozen=True, kw_only=True)
class FullyConnected(WeightedLayer):
    @property
    def usual_arithmetic(self) -> Arithmetic:
        return self.rounding.fully_connected

    @property
    def depth(self) -> int:
        """The inputs that each output reads."""
        return self.w.shape[layouts.axis(self.weights_layout, "I")]

    def output_rows(self, x: TensorInfo) -> int:
        require(x.size % self.depth == 0, f"x must hold whole rows of {self.depth} elements, got shape {x.shape}")
        return x.size // self.depth


def describe_fully_connected(
    x: object, w: object, bias: object, *, weights_layout: object, **options: Any
) -> FullyConnected:
    x_info = activation_info(x)
    # "IO" is the default, so it gives way to a layout that the weights bring.
    is_default = isinstance(weights_layout, str) and weights_layout == "IO"
    w_info, w_layout = weights_info(w, None if is_default else weights_layout, x_info, "IO")
    depth, outputs = layouts.convert_shape(w_info.shape, w_layout, "IO")
    first_flattened = next((i for i in reversed(range(x_info.ndim)) if math.prod(x_info.shape[i:]) == depth), None)
    if first_flattened is None:
        raise ValidationError(
            f"w of shape {w_info.shape} read as {w_layout} takes {depth} inputs, so the last axes of x must hold "
            f"{depth} elements; got shape {x_info.shape}"
        )
    shape = (math.prod(x_info.shape[:first_flattened]), outputs)
    fields = weighted_fields(
        x_info, w_info, bias, weights_layout=w_layout, output_shape=shape, output_layout=None, **options
    )
    return FullyConnected(name="fully_connected", **fields)
