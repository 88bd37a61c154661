"""Small graphs for the optimiser's tests: parts to build them from, and ways to see what became of them."""

from collections import Counter

import jax
import numpy as np

import acl_jax as acl
from tests.support.oracles import random_array

BACKENDS = [("cpu",), ("gpu",), ("reference",), ("neon", "reference")]
AROUND = ((0, 0), (1, 2), (2, 1), (0, 0))  # Lopsided, to expose exchanged sides and axes.
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)


def quant(dtype, scale=0.1, offset=-7):
    """None for floats. The zero point is `offset` from the middle of the type's range."""
    return acl.Quantization(scale, np.iinfo(dtype).min + 128 + offset) if np.dtype(dtype).kind in "iu" else None


class Sketch(acl.GraphBuilder):
    """A builder that makes up inputs and weights."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def image(self, dtype=np.int8, shape=(1, 7, 6, 3), layout=None):
        return self.input(acl.TensorInfo(shape, dtype, layout, quant(dtype)))

    def values(self, shape, dtype):
        return acl.Tensor(random_array(self.rng, shape, dtype), quant=quant(dtype, 0.01, 0))

    def conv(self, x, kernel=(3, 2), *, depthwise=False, bias=True, outputs=None, **options):
        dtype, layout = x.info.dtype, options.get("layout") or x.info.layout or "NHWC"
        channels = x.info.shape[layout.index("C")]
        outputs = outputs or 2 * channels
        w = self.values((*kernel, 1 if depthwise else channels // options.get("groups", 1), outputs), dtype)
        offsets = self.rng.integers(-999, 999, outputs, np.int32) if x.info.quant else self.values(outputs, dtype)
        options.setdefault("out_quant", quant(dtype, 0.5, 3))
        method = self.depthwise_conv2d if depthwise else self.conv2d
        return method(x, w, offsets if bias else None, weights_layout="HWIO", **options)

    def dense(self, x, depth=None, **options):
        w = self.values((depth or x.info.shape[-1], 4), x.info.dtype)
        return self.fully_connected(x, w, out_quant=quant(x.info.dtype, 0.5, 3), **options)

    def normalized(self, x, **changes):
        channels = x.info.shape[1 if x.info.layout == "NCHW" else -1]
        statistics = self.rng.uniform(0.5, 2, (4, channels)).astype(x.info.dtype)
        return self.batch_norm(x, **dict(zip(("mean", "variance", "gamma", "beta"), statistics, strict=True)) | changes)


def sketched(draw, seed=0):
    """The graph of the value, or values, that `draw(builder)` gives."""
    g = Sketch(seed)
    outputs = draw(g)
    return g.build(*(outputs if isinstance(outputs, list | tuple) else [outputs]))


def record(model):
    return model.compiled.optimization


def fired(model):
    return Counter(rewrite.rule for rewrite in record(model).rewrites)


def kinds(model):
    return [node.kind for node in model.graph.nodes]


def random_inputs(model, samples=2):
    rng = np.random.default_rng(1)
    batch = samples if all(info.shape[:1] == (1,) for info in model.inputs) else None
    return [random_array(rng, (batch, *info.shape[1:]) if batch else info.shape, info.dtype) for info in model.inputs]


def assert_all_agree(*models):
    """Integers bit for bit; floats to a few roundings of the tensor's range, as sums may be in another order."""
    inputs = random_inputs(models[0])
    run_all = jax.jit(lambda *x: [jax.tree.leaves(model(*x)) for model in models])
    expected, *others = jax.device_get(run_all(*inputs))
    for model, results in zip(models[1:], others, strict=True):
        for ours, theirs in zip(results, expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0) if theirs.dtype.kind == "f" else 0
            tolerance = 16 * np.finfo(theirs.dtype).eps * largest if largest else 0
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=str(model.backends))
