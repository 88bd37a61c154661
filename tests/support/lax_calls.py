"""Seeded calls of `lax.conv_general_dilated`, in every form that it takes."""

import numpy as np
from jax import lax

FORMS = ("dense", "depthwise", "grouped", "one_output_a_group", "batch_groups", "weight_gradient")


def random_call(seed, form, rank, dtype):
    """(lhs, rhs, keyword arguments). The values are small integers, so every type sums them exactly."""
    rng = np.random.default_rng([seed, FORMS.index(form), rank])

    def ints(low, high, count=rank):
        return tuple(rng.integers(low, high, count, endpoint=True).tolist())

    (batch, inputs, outputs), (groups,) = ints(1, 3, 3), ints(2, 4, 1)
    feature_groups = groups if form in ("depthwise", "grouped", "one_output_a_group") else 1
    batch_groups = groups if form in ("batch_groups", "weight_gradient") else 1
    inputs = 1 if form == "depthwise" else inputs + (form != "dense")
    outputs = 1 if form == "one_output_a_group" else outputs
    batch = 1 if form == "weight_gradient" else batch
    lhs_shape = (batch * batch_groups, inputs * feature_groups, *ints(4, 7))
    rhs_shape = (outputs * feature_groups * batch_groups, inputs, *ints(1, 3))

    channels_last = (0, rank + 1, *range(1, rank + 1))
    specs = [
        [tuple(range(rank + 2))] * 3,
        [channels_last, (rank + 1, rank, *range(rank)), channels_last],
        [tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)],
    ][seed % 3]
    is_upsampled = rng.random() < 0.4
    explicit = list(zip(ints(-1, 3), ints(-1, 3), strict=True))
    options = {
        "window_strides": ints(1, 3),
        "padding": explicit if is_upsampled or rng.random() < 0.7 else str(rng.choice(["SAME", "SAME_LOWER", "VALID"])),
        "lhs_dilation": ints(1, 3) if is_upsampled else None,
        "rhs_dilation": ints(1, 2),
        "dimension_numbers": lax.ConvDimensionNumbers(*specs),
        "feature_group_count": feature_groups,
        "batch_group_count": batch_groups,
    }
    low = 0 if np.dtype(dtype).kind in "ub" else -2
    lhs, rhs = (
        rng.integers(low, 2, shape, endpoint=True).astype(dtype).transpose(np.argsort(spec))
        for shape, spec in zip((lhs_shape, rhs_shape), specs, strict=False)
    )
    return lhs, rhs, options
