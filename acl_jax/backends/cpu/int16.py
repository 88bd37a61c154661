"""The forms of elementwise nodes that read or write 16-bit values."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from acl_jax.backends.cpu.form import Describe, Form, Site, stage_of
from acl_jax.codegen.kernels.elementwise import LOOK_UP, elementwise
from acl_jax.codegen.kernels.stage import Stage
from acl_jax.core.activation import as_activation
from acl_jax.kernels.rescale import ADD_HEADROOM_BITS, float32_ratio
from acl_jax.quant import interpolation
from acl_jax.quant.fixed_point import split_multiplier

_CODES = np.arange(2**16, dtype=np.uint16).view(np.int16)
_LARGEST_RATIO = 2**15  # With it, a product of two int16 values and a multiplier fits in int64.


def int16_form(site: Site) -> Form | None:
    """For an x of int16, or of int32 that is being quantized."""
    infos = (*site.inputs, site.output)
    if not all(info.dtype.kind == "f" or (info.quant and info.quant.axis is None) for info in infos):
        return None
    if site.node.kind == "dequantize":
        return Form(_formula("dequantize", [site.x.zero_point, _scale(site, 0)], np.float32))
    if describe := _rescaling(site) if len(site.inputs) == 1 else _binary(site):
        return Form(describe)
    if len(site.inputs) == 1 and site.x.dtype == np.int16:
        tabulated = cache(partial(_tabulated, site))
        return Form(lambda *arguments: tabulated()(*arguments))
    return None


def _formula(name: str, constants: list, dtype: type = np.int32, ending: Stage | np.ndarray | None = None) -> Describe:
    return lambda plan, operands, out: elementwise(plan, name, operands, np.array(constants, dtype), out, ending)


def _scale(site: Site, position: int) -> float:
    quant = (*site.inputs, site.output)[position].quant
    assert quant
    return quant.scale


def _rescaling(site: Site) -> Describe | None:
    """QUANTIZE, the ReLUs and ABS."""
    kind, before, after, quotient = site.node.kind, _scale(site, 0), _scale(site, -1), site.rounding.quotient
    function, ratio = as_activation(site.option("function")), quotient([before], [after])
    if kind == "quantize":
        return _by_sign(site, "rescale", 1, before / after, before / after)
    if kind == "abs" or (kind == "activation" and function.name in ("abs", "leaky_relu")):
        slope = float32_ratio(-1 if function.a is None else function.a, 1)
        return _by_sign(site, "rescale", -1 if slope < 0 else 1, ratio, quotient([before, abs(slope)], [after]))
    if kind == "activation" and function.bounds and site.x.quant == site.output.quant:
        return _formula("clamp", site.define(np.array([-(2**15), 2**15 - 1], np.int16)).tolist(), np.int16)
    if kind == "activation" and function.bounds and (site.rounding.name, function.name) != ("tflite_micro", "relu6"):
        return _by_sign(site, "rescale", 1, ratio, ratio, site.bounds("function"))
    return None


def _by_sign(
    site: Site, name: str, first: int, above: float, below: float, bounds: tuple[float, float] | None = None
) -> Describe | None:
    if max(above, below) >= _LARGEST_RATIO:
        return None
    stages = (stage_of(site, *split_multiplier(ratio)) for ratio in (above, below))
    factors = [factor.item() for stage in stages for factor in stage.factors]
    constants = [first, site.x.zero_point, *factors, site.output.zero_point, *(bounds or site.bounds())]
    return _formula(name, constants, np.int64)


def _tabulated(site: Site) -> Describe:
    """A small table, if one gives every result, and otherwise one of them all."""
    results = site.define(_CODES)
    for name, constants, table, candidate in _small_tables(_scale(site, 0), results.astype(np.int32)):
        if np.array_equal(candidate, results):
            return _formula(name, constants, ending=table)
    return lambda plan, operands, out: elementwise(plan, LOOK_UP, operands, results, out)


def _small_tables(scale: float, results: np.ndarray) -> Iterator[tuple[str, list[int], np.ndarray, np.ndarray]]:
    """(formula, constants, table, what it makes of each value)."""
    sigmoid = interpolation.SIGMOID_TABLE.astype(np.uint16)
    for function, powers in ((interpolation.logistic16, (-12,)), (interpolation.tanh16, (-12, -11))):
        scaling = interpolation.sigmoid_scaling(scale, powers)
        yield function.__name__, list(scaling), sigmoid, np.asarray(function(_CODES, *scaling))
    starts = np.roll(results[::128], 256)
    end = starts[-1] + (results[2**15 - 1] - starts[-1]) * 128 // 127  # The last entry is beyond the last value.
    for error in range(-1, 3):
        table = np.append(starts, end + error).astype(np.int16)
        yield "interpolate", [], table, np.asarray(interpolation.interpolate(table.astype(np.int32), _CODES))


def _binary(site: Site) -> Describe | None:
    kind, rounding = site.node.kind, site.rounding
    if len(site.inputs) != 2 or kind not in ("add", "sub", "mul", "prelu", "maximum", "minimum"):
        return None
    if kind in ("maximum", "minimum"):
        return _formula(kind, [])
    a, b, out = (_scale(site, position) for position in range(3))
    if kind == "prelu":
        ratios = rounding.quotient([a], [out]), rounding.quotient([a, b], [out])
        return (
            _by_sign(site, "prelu16", site.inputs[1].zero_point, *ratios) if site.inputs[1].dtype == np.int8 else None
        )
    if any(info.zero_point for info in (*site.inputs, site.output)):
        return None
    if kind == "mul":
        return _formula("product", [0, 0], ending=stage_of(site, *split_multiplier(rounding.quotient([a, b], [out]))))
    if site.option("by_shifts") and rounding.name != "tflite_micro":
        operands = [_rounding_constants(2**16, round(np.log2(out / scale)), twice=True) for scale in (a, b)]
        return _formula(f"{kind}16", operands, ending=stage_of(site, *split_multiplier(1.0)))
    common = 2 * max(a, b)
    fixed = (split_multiplier(scale / common) for scale in (a, b))
    operands = [_rounding_constants(int(multiplier), -int(shift), twice=rounding.twice) for multiplier, shift in fixed]
    ratio = common / (2 ** ADD_HEADROOM_BITS[2] * out)
    return _formula(f"{kind}16", operands, ending=stage_of(site, *split_multiplier(ratio)))


def _rounding_constants(multiplier: int, bits: int, *, twice: bool) -> list[int]:
    """For x * multiplier / 2**(16 + bits). A single rounding leaves out the first half, unless it is the only one."""
    return [*divmod(multiplier, 2**16), 2**15 * (twice or not bits), 1 << bits >> 1, -(twice and bits > 0), bits]
