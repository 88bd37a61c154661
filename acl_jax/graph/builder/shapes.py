"""The builder's methods for operations that move values without changing them."""

from collections.abc import Sequence

from acl_jax.graph.builder.base import BuilderBase, Quant, Source, Value


class ShapeMethods(BuilderBase):
    def reshape(self, x: Source, shape: Sequence[int], *, name: str | None = None) -> Value:
        """The same elements in another shape, of which one size may be -1."""
        return self._add("reshape", (x,), name, shape=shape)

    def transpose(self, x: Source, axes: Sequence[int], *, name: str | None = None) -> Value:
        """As in NumPy: axis i of the result is axis `axes[i]` of x."""
        return self._add("transpose", (x,), name, axes=axes)

    def pad(
        self, x: Source, widths: Sequence[Sequence[int]], value: float | None = None, mode: str = "constant", *,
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
