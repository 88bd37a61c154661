"""The format's table, a family of operators to a file. Importing the files fills `OPERATORS`."""

from acl_jax.onnx.operators import (  # noqa: F401
    control,
    elementwise,
    indexing,
    products,
    quantization,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)
from acl_jax.onnx.operators.operator import OPERATORS

# These are imported as the functions of other operators by which the standard defines them.
EXPANDED = ("Attention", "CenterCropPad", "MeanVarianceNormalization", "RotaryEmbedding", "Shrink")

__all__ = ["EXPANDED", "OPERATORS"]
