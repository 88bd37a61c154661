"""Random operands for the operators' test cases."""

import numpy as np

from tests.support.operator_files import SAMPLES, constant, result, variable


class Draw:
    """Seeded choices, and operands that are of one type unless told otherwise. `plain` ones have no quantization."""

    def __init__(self, seed, dtype, plain=False):
        self.rng, self.dtype = np.random.default_rng(seed), np.dtype(dtype)
        self.is_quantized = self.dtype in (np.int8, np.uint8, np.int16) and not plain

    def int(self, low, high):
        """Both included."""
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def flag(self):
        return bool(self.int(0, 1))

    def choice(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def real(self, low, high):
        """Log-uniform, and a float32."""
        return float(np.float32(np.exp(self.rng.uniform(np.log(low), np.log(high)))))

    def shape(self, least_rank=1, most_rank=4):
        """Half have a batch of 1, so that the samples are joined and not mapped."""
        shape = self.ints(2, 5, self.int(least_rank, most_rank))
        return (1, *shape[1:]) if len(shape) > 1 and self.flag() else tuple(shape)

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def broadcastable(self, shape):
        """`shape`, or it with some sizes of 1 and some leading axes gone."""
        return shape if self.flag() else tuple(self.choice(1, size, size) for size in shape[self.int(0, len(shape)) :])

    def quant(self, low=0.01, high=0.1, zero=None):
        """(scale, zero point); `zero` counts from the least stored value. int16 has the same range, about zero."""
        if not self.is_quantized:
            return None
        scale = self.real(low, high)
        if low < high and self.flag():  # Round scales put many results at ties, where a ratio's last bits count.
            scale = float(np.float32(f"{scale:.0e}"))
        if self.dtype == np.int16:
            return scale / 256, 0
        return scale, np.iinfo(self.dtype).min + (self.int(40, 215) if zero is None else zero)

    def values(self, shape, low=None, high=None):
        if self.dtype == np.bool_:
            return self.rng.random(shape) < 0.5
        if self.dtype.kind == "f":
            return self.rng.uniform(-7 if low is None else low, 7 if high is None else high, shape).astype(self.dtype)
        if self.dtype.kind == "c":
            return (self.rng.uniform(-7, 7, shape) + 1j * self.rng.uniform(-7, 7, shape)).astype(self.dtype)
        least, most = (np.iinfo(self.dtype).min, np.iinfo(self.dtype).max) if self.is_quantized else (-20, 20)
        least = max(least, np.iinfo(self.dtype).min)
        return self.rng.integers(least if low is None else low, (most if high is None else high) + 1, shape, self.dtype)

    def input(self, shape, quant=None, low=None, high=None):
        return variable(self.values((SAMPLES, *shape), low, high), quant or self.quant())

    def constant(self, shape, quant=None, low=None, high=None):
        return constant(self.values(shape, low, high), self.dtype, quant or self.quant())

    def either(self, *args, **kwargs):
        return self.choice(self.input, self.input, self.constant)(*args, **kwargs)

    def every_value(self, quant=None, low=None):
        """An input that holds every stored value from `low` up, if the type is quantized."""
        if not self.is_quantized:
            return self.input((1, 256), low=low)
        codes = np.arange(np.iinfo(self.dtype).min if low is None else low, np.iinfo(self.dtype).max + 1)
        samples = [self.rng.permutation(np.resize(codes, 256**self.dtype.itemsize))[None] for _ in range(SAMPLES)]
        return variable(np.array(samples, self.dtype), quant or self.quant())

    def output(self, quant=None):
        return result(self.dtype, quant or self.quant())

    def activation(self):
        """NONE, RELU, RELU_N1_TO_1, RELU6 or TANH."""
        return {"fused_activation_function": self.choice(0, 0, 1, 2, 3, 4)}
