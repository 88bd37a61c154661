import jax
import numpy as np
import pytest

import acl_jax as acl
from acl_jax import PaddingSize, Tensor, TensorInfo
from tests.support import golden

SLACK = PaddingSize(top=2, right=1, bottom=1, left=3)
VALUES = np.arange(1, 13, dtype=np.int16).reshape(2, 2, 3)


def test_strides_offsets_and_sizes_are_acls():
    for facts, expected, _ in golden.facts("tensor_info"):
        info = TensorInfo(facts["shape"][::-1], golden.DTYPES[facts["dtype"]])
        for padding in facts["extend_padding"]:
            info = info.extend_padding(PaddingSize(**padding))
        golden.assert_laid_out_as(info.auto_padding() if facts["auto_padding"] else info, expected)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (1, 1, 4, 3), (2, 1, 1, 3), (1, 3, 1, 1), (2, 3)])
def test_offsets_find_each_element_in_the_bytes(shape):
    values = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    tensor = Tensor(values).with_memory_padding(SLACK, fill=-1)
    info, memory = tensor.info, np.frombuffer(tensor.to_bytes(), np.int16)
    assert info.strides_in_bytes == np.zeros(info.buffer_shape, np.int16).strides
    assert [memory[info.offset(index) // 2] for index in np.ndindex(shape)] == values.ravel().tolist()
    assert info.offset((0,) * (len(shape) - 2) + (-2, -3)) == 0
    again = Tensor.from_bytes(tensor.to_bytes(), info)
    assert (again.info, again.to_bytes()) == (info, tensor.to_bytes())
    np.testing.assert_array_equal(again.array, values, strict=True)


@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("constant", {"constant_values": 7}), ("replicate", {"mode": "edge"})]
)
def test_a_border_is_clipped_to_the_memory_padding(mode, numpy_mode):
    filled = Tensor(VALUES).with_memory_padding(SLACK, fill=-1).fill_border(PaddingSize.all(2), mode, 7)
    ring = np.pad(VALUES, ((0, 0), (2, 1), (2, 1)), **numpy_mode)
    np.testing.assert_array_equal(filled.buffer, np.pad(ring, ((0, 0), (0, 0), (1, 0)), constant_values=-1))
    np.testing.assert_array_equal(filled.bordered(PaddingSize.all(2) & SLACK), ring)


def test_an_undefined_border_is_not_written():
    tensor = Tensor(VALUES).with_memory_padding(SLACK, fill=-1)
    assert tensor.fill_border(PaddingSize.all(1), "undefined").to_bytes() == tensor.to_bytes()


def test_mapping_over_a_tensor_keeps_its_description():
    tensor = Tensor(VALUES, quant=acl.Quantization([1, 2, 3], axis=2)).with_memory_padding(SLACK)

    def inside(sample):
        assert (sample.shape, sample.quant.axis, sample.memory_padding) == ((2, 3), 1, SLACK)
        return sample

    assert jax.vmap(inside)(tensor).info == tensor.info
    assert len(jax.tree.leaves(tensor)) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TensorInfo((2, -1), np.int8), r"shape must be .* got \(2, -1\)"),
        (lambda: TensorInfo((2,), "text"), "dtype must be"),
        (lambda: TensorInfo((2, 2), np.int8, "NHWC"), "needs 4 axes"),
        (lambda: TensorInfo((), np.int8, memory_padding=SLACK), "a scalar has no axis"),
        (lambda: TensorInfo((2, 2), np.int8).offset((0, 2)), "index must have one integer from each"),
        (lambda: TensorInfo((2, 2), np.int8, resizable=False).auto_padding(), "not resizable"),
        (lambda: Tensor(VALUES).with_memory_padding(1), "padding must be a PaddingSize"),
        (lambda: Tensor(VALUES).with_memory_padding(SLACK, np.nan), "fill must be an integer in"),
        (lambda: Tensor(VALUES).with_memory_padding(SLACK, "0"), "fill must be one number"),
        (lambda: Tensor(VALUES[0, 0]).with_memory_padding(SLACK), "rank 1 has no axis"),
        (lambda: Tensor(VALUES).with_array(VALUES[:1]), r"array must be int16\[2, 2, 3\]"),
        (lambda: Tensor(VALUES).fill_border(SLACK, "wrap"), "mode must be one of"),
        (lambda: Tensor.from_bytes(bytes(3), TensorInfo((2,), np.int16)), "data has 3 bytes, but .* takes 4"),
        (lambda: Tensor.from_bytes("ab", TensorInfo((2,), np.int8)), "data must be bytes, got str"),
        (lambda: Tensor.from_bytes(bytes(8), TensorInfo((1,), np.int64)), "would narrow int64"),
    ],
)
def test_a_refusal_names_its_cause(make, message):
    with pytest.raises(acl.ValidationError, match=message):
        make()
