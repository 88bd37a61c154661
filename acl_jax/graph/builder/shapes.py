"""The builder's methods for operations that move values without changing them."""

from collections.abc import Sequence

import numpy as np
from jax.typing import DTypeLike

from acl_jax.core.arguments import Axes, Bounds, Widths
from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class ShapeMethods(BuilderBase):
    def reshape(self, x: Source, shape: Sequence[int], *, name: str | None = None) -> Value:
        """The same elements in another shape, of which one size may be -1."""
        return self._add("reshape", (x,), name, shape=shape)

    def transpose(self, x: Source, axes: Sequence[int], *, name: str | None = None) -> Value:
        """As in NumPy: axis i of the result is axis `axes[i]` of x."""
        return self._add("transpose", (x,), name, axes=axes)

    def pad(
        self, x: Source, widths: Widths, value: float | None = None, mode: str = "constant", *,
        out_quant: Quant = None, name: str | None = None,
    ) -> Value:  # fmt: skip
        """Add (before, after) elements along each axis, in the mode "constant", "reflect" or "symmetric".

        `value` is a stored value, by default the one that means real zero. Stored values are copied as they are, even
        with an `out_quant`.
        """
        return self._add("pad", (x,), name, out_quant, widths=widths, value=value, mode=mode)

    def concatenate(
        self, parts: Sequence[Source], axis: int, *, out_quant: Quant = None, name: str | None = None
    ) -> Value:
        """Join tensors along an axis that they have. Quantized ones are brought to the result's quantization."""
        return self._add("concatenate", parts, name, out_quant, axis=axis)

    def stack(self, parts: Sequence[Source], axis: int = 0, *, name: str | None = None) -> Value:
        """Join tensors of one shape, type and quantization along a new axis."""
        return self._add("stack", parts, name, axis=axis)

    def split(self, x: Source, sizes: Sequence[int], axis: int = 0, *, name: str | None = None) -> tuple[Value, ...]:
        """Parts of these sizes along an axis. One size may be -1."""
        return self._add_many("split", (x,), name, sizes=sizes, axis=axis)

    def unstack(self, x: Source, axis: int = 0, *, name: str | None = None) -> tuple[Value, ...]:
        """One result for each index along an axis."""
        return self._add_many("unstack", (x,), name, axis=axis)

    def slice(
        self, x: Source, start: Bounds, stop: Bounds, step: Bounds | None = None, *, shape: Sequence[int] | None = None,
        name: str | None = None,
    ) -> Value:  # fmt: skip
        """`x[start:stop:step]` along each axis, as in Python. `shape` may then drop or add axes of length 1."""
        return self._add("slice", (x,), name, start=start, stop=stop, step=step, shape=shape)

    def flip(self, x: Source, axes: Axes, *, name: str | None = None) -> Value:
        """Reverse the order along `axes`."""
        return self._add("flip", (x,), name, axes=axes)

    def gather(
        self, x: Source, indices: Source, axis: int = 0, *, batch_dims: int = 0, name: str | None = None
    ) -> Value:
        """NumPy's `take`, apart for each index along the first `batch_dims` axes. Indices out of range are clamped."""
        return self._add("gather", (x, indices), name, axis=axis, batch_dims=batch_dims)

    def gather_nd(self, x: Source, indices: Source, *, name: str | None = None) -> Value:
        """The last axis of `indices` holds positions along the first axes of x. Indices out of range are clamped."""
        return self._add("gather_nd", (x, indices), name)

    def tile(self, x: Source, reps: Sequence[int], *, name: str | None = None) -> Value:
        """Repeat x whole, `reps[i]` times along axis i."""
        return self._add("tile", (x,), name, reps=reps)

    def broadcast_to(self, x: Source, shape: Sequence[int], *, name: str | None = None) -> Value:
        """As in NumPy."""
        return self._add("broadcast_to", (x,), name, shape=shape)

    def shape(self, x: Source, *, dtype: DTypeLike = np.int32, name: str | None = None) -> Value:
        """The sizes of x as the graph declares them, whatever batch the model is given."""
        return self._add("shape", (x,), name, dtype=dtype)

    def space_to_depth(self, x: Source, block: int, *, name: str | None = None) -> Value:
        """x [N, H * block, W * block, C] gives [N, H, W, block * block * C]."""
        return self._add("space_to_depth", (x,), name, block=block)

    def depth_to_space(self, x: Source, block: int, *, name: str | None = None) -> Value:
        """The inverse of `space_to_depth`."""
        return self._add("depth_to_space", (x,), name, block=block)

    def space_to_batch(
        self, x: Source, block: Sequence[int], padding: Widths | None = None, *, name: str | None = None
    ) -> Value:
        """Pad the axes after the first with real zeros, and make a sample of each position within a block."""
        return self._add("space_to_batch", (x,), name, block=block, padding=padding)

    def batch_to_space(
        self, x: Source, block: Sequence[int], crops: Widths | None = None, *, name: str | None = None
    ) -> Value:
        """The inverse of `space_to_batch`."""
        return self._add("batch_to_space", (x,), name, block=block, crops=crops)
