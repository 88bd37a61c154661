"""Random graphs, rich in what the rewrites look for and in near misses of it."""

from contextlib import suppress

import numpy as np

import acl_jax as acl
from tests.support.graphs import Sketch, quant

CLAMPS = ["relu", "relu6", acl.Activation("lu_bounded_relu", a=4, b=-2)]


class _Wanderer(Sketch):
    """Each step takes a 4-D value and gives another."""

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def layout_of(self, x):
        return x.info.layout or self.pick("NHWC", "NHWC", "NCHW")

    def maybe_padded(self, x, layout, neutral=None):
        sides = {letter: self.rng.integers(0, 3, 2) for letter in self.pick("HW", "HW", "HW", "W", "HC")}
        widths = [sides.get(letter, (0, 0)) for letter in layout]
        value, mode = self.pick(*[(neutral, "constant")] * 5, (1, "constant"), (0, "symmetric"))
        return self.pad(x, widths, value, mode) if self.rng.random() < 0.8 else x

    def convolving(self, x):
        layout, depthwise = self.layout_of(x), self.pick(True, False)
        x = self.maybe_padded(x, layout)
        y = self.conv(
            x, self.pick((1, 1), (3, 3), (2, 3)), depthwise=depthwise, bias=self.pick(True, False), layout=layout,
            outputs=x.info.shape[layout.index("C")] if depthwise else 4, stride=self.pick(1, 1, (2, 1)),
            padding=self.pick("SAME", "VALID"),
        )  # fmt: skip
        y = y if y.info.quant else self.pick(self.normalized, self.neg)(y)
        return self.pick(self.activating, self.activating, self.reshaping)(y)

    def pooling(self, x):
        layout, kind = self.layout_of(x), self.pick("avg", "avg", "max")
        lowest = np.iinfo(x.info.dtype).min if x.info.quant else None  # An infinity would spread NaN.
        return self.pool2d(
            self.maybe_padded(x, layout, lowest if kind == "max" else None), kind, self.pick(2, 3, (3, 4)),
            stride=self.pick(1, 1, 2), padding=self.pick(0, 0, 1), ceil_mode=self.pick(False, False, True),
            exclude_padding=self.pick(True, False), layout=layout,
            out_quant=self.pick(None, None, quant(x.info.dtype, 0.3)),
        )  # fmt: skip

    def activating(self, x):
        out_quant = self.pick(None, None, None, quant(x.info.dtype, 0.3))
        return self.activation(x, self.pick(*CLAMPS, "hard_swish"), out_quant=out_quant)

    def combining(self, x):
        other = self.pick(lambda: self.activating(x), lambda: x, lambda: self.values(x.info.shape[-1], x.info.dtype))()
        return self.pick(self.add, self.sub)(*self.pick((x, other), (other, x)), out_quant=quant(x.info.dtype, 0.4))

    def transposing(self, x):
        axes = (0, *self.rng.permutation([1, 2, 3]))
        y = self.pick(self.activating, self.combining, lambda y: y)(self.transpose(x, axes))
        return self.transpose(y, self.pick(np.argsort(axes), np.argsort(axes), axes))

    def reshaping(self, x):
        batch, first, second, third = x.info.shape
        return self.reshape(self.reshape(x, (batch, -1)), self.pick(x.info.shape, (batch, second, first, third)))


def random_graph(seed, dtype, steps=5):
    g = _Wanderer(seed)
    values = [g.image(dtype, (1, 6, 7, 4), g.pick(None, "NHWC", "NCHW"))]
    while len(values) <= steps:
        step = g.pick(g.convolving, g.convolving, g.pooling, g.pooling, g.combining, g.transposing, g.reshaping)
        with suppress(acl.ValidationError):  # A kernel that does not fit leaves dead nodes behind, which is welcome.
            values.append(step(g.pick(values[-1], values[-1], g.pick(*values))))
    return g.build(values[-1], values[-2], g.pick(*values))
