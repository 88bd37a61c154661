"""The operators, a family to a file. Importing the files fills `OPS`; `graph/opdef.py` says what an operator is."""

from acl_jax.graph.kinds import (  # noqa: F401
    activations,
    arithmetic,
    control,
    conversions,
    detection,
    images,
    indexing,
    layers,
    normalization,
    pointwise,
    products,
    recurrent,
    reductions,
    scattering,
    sequences,
    shapes,
    spectra,
    svdf,
    unary,
    upsampling,
)
from acl_jax.graph.opdef import OPS

__all__ = ["OPS"]
