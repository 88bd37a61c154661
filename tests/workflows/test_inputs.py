import io
import pickle

import numpy as np
import pytest
from PIL import Image

import acl_jax as acl
from acl_jax.workflows import inputs
from acl_jax.workflows.images import ImageRecipe

X = np.arange(2 * 4 * 5 * 3, dtype=np.float32).reshape(2, 4, 5, 3)
FLOATS = acl.TensorInfo((1, 4, 5, 3), np.float32)
BYTES = acl.TensorInfo((1, 4, 5, 3), np.int8, quant=acl.Quantization(0.5))


def as_file(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, contents, *infos):
        (tmp_path / name).write_bytes(contents)
        return inputs.InputReader(infos or [FLOATS], ImageRecipe(mean=1))(tmp_path / name).arrays

    return write_and_read


GOOD = {
    "batch.npy": (as_file(np.save, X), X),
    "fortran.npy": (as_file(np.save, np.asfortranarray(X)), X),
    "big-endian.npy": (as_file(np.save, X.astype(">f4")), X),
    "no batch axis.npy": (as_file(np.save, X[0]), X[:1]),
    "all three.NPY": (as_file(np.save, np.asfortranarray(X[1].astype(">f4"))), X[1:]),
    "version 3.npy": (as_file(np.lib.format.write_array, X, version=(3, 0)), X),
    "really npy.bin": (as_file(np.save, X), X),
    "any name.npz": (as_file(np.savez_compressed, x=X), X),
    "one.bin": (X[0].astype("<f4").tobytes(), X[:1]),
    "two.RAW": (X.astype("<f4").tobytes(), X),
}


@pytest.mark.parametrize("name", GOOD)
def test_arrays_arrive_unchanged(read, name):
    contents, expected = GOOD[name]
    np.testing.assert_array_equal(*read(name, contents), expected, strict=True)


def test_raw_values_may_look_like_another_format(read):
    contents = b"PK\x03\x04".ljust(60, b"\1")
    assert read("a.bin", contents, BYTES)[0].tobytes() == contents


def test_an_image_under_an_array_s_name(read):
    contents = as_file(Image.new("RGB", (5, 4), (3, 4, 5)).save, "PNG")
    np.testing.assert_array_equal(read("a.npy", contents)[0], np.broadcast_to([2, 3, 4], FLOATS.shape))


def test_several_inputs_are_found_by_name(read):
    first, second = read("a.npz", as_file(np.savez, input_1=X.astype(np.int8), input_0=X, notes=0), FLOATS, BYTES)
    np.testing.assert_array_equal(first, X, strict=True)
    np.testing.assert_array_equal(second, X.astype(np.int8), strict=True)


def test_a_fixed_batch_must_be_whole(read):
    pair = acl.TensorInfo(X.shape, np.float32)
    np.testing.assert_array_equal(*read("a.bin", X.tobytes(), pair), X)
    with pytest.raises(acl.ValidationError, match=r"must have shape \(2, 4, 5, 3\), got \(4, 5, 3\)"):
        read("a.npy", as_file(np.save, X[0]), pair)


class Loud:
    def __reduce__(self):
        return pytest.fail, ("the file was unpickled",)


HUGE_HEADER = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 4, 5, 3)}
BAD = {
    "empty.npy": (b"", "it is empty"),
    "text.npy": (b"1 2 3", "not a NumPy file"),
    "float64.npy": (as_file(np.save, X.astype(float)), r"must be float32, got float64.*astype\(np.float32\)"),
    "nchw.npy": (as_file(np.save, X.transpose(0, 3, 1, 2)), "looks like NCHW"),
    "flat.npy": (as_file(np.save, X.ravel()), r"\(4, 5, 3\) or \(N, 4, 5, 3\), got \(120,\)"),
    "none.npy": (as_file(np.save, X[:0]), "no samples"),
    "cut.npy": (as_file(np.save, X)[:-1], "479 of its 480 bytes"),
    "cut header.npy": (as_file(np.save, X)[:30], "damaged"),
    "huge.npy": (as_file(np.lib.format.write_array_header_1_0, HUGE_HEADER), "cut short"),
    "objects.npy": (as_file(np.save, np.array([Loud()])), "never unpickled"),
    "objects.npz": (as_file(np.savez, np.array([Loud()])), "never unpickled"),
    "pickle.npy": (pickle.dumps(Loud()), "pickle"),
    "names.npz": (as_file(np.savez, a=X, b=X), r"\['input_0'\], but has \['a', 'b'\]"),
    "cut.npz": (as_file(np.savez, X)[:200], "damaged"),
    "short.bin": (X.tobytes()[:-1], "479 bytes, .* needs 240 for each sample"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_files_are_named(read, name):
    with pytest.raises(acl.ValidationError, match=f"{name}: .*{BAD[name][1]}"):
        read(name, BAD[name][0])


def test_mistakes_that_depend_on_the_model(read):
    with pytest.raises(acl.ValidationError, match=r"must be int8, got float32.*quantize"):
        read("a.npy", as_file(np.save, X), BYTES)
    with pytest.raises(acl.ValidationError, match=r"2 inputs, so it needs an \.npz"):
        read("a.npy", as_file(np.save, X), FLOATS, FLOATS)
    with pytest.raises(acl.ValidationError, match=r"same number of samples, got \[2, 1\]"):
        read("a.npz", as_file(np.savez, input_0=X, input_1=X[0]), FLOATS, FLOATS)


@pytest.mark.parametrize("name", ["batch.npy", "any name.npz", "two.RAW"])
def test_size_limit(read, monkeypatch, name):
    monkeypatch.setattr(inputs, "MAX_ARRAY_BYTES", 479)
    with pytest.raises(acl.ValidationError, match="the limit is 479"):
        read(name, GOOD[name][0])


@pytest.mark.filterwarnings("ignore")  # NumPy and Python remark on some of the headers.
@pytest.mark.parametrize("name", ["batch.npy", "any name.npz"])
def test_damage_anywhere_is_refused_or_harmless(read, name):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(400):
        contents = bytearray(GOOD[name][0])
        contents[rng.integers(128 if name.endswith("npy") else len(contents))] = rng.integers(256)
        try:
            assert read(name, contents)[0].shape[1:] == X.shape[1:]
        except acl.ValidationError:
            refused += 1
    assert refused > 200
