"""A tensor reads the same however a device's tools printed it."""

import textwrap

import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows import tensor_text
from acl_jax.workflows.images import ImageRecipe
from acl_jax.workflows.inputs import InputReader
from tests.support import oracles
from tests.support.dumps import read_tensor


def byte_list(x):
    return textwrap.fill(", ".join(f"0x{byte:02x}" for byte in x.tobytes()), 72)


def numbers(x, between, form="{}"):
    return between.join(map(form.format, x.ravel().tolist()))


def printf_x(x):
    words = x.astype(np.int32) if x.dtype.kind in "iu" else x
    return numbers(words.view(np.uint32), " ", "0x{:x}")


def xxd(x):
    rows = (x.tobytes()[start : start + 16] for start in range(0, x.nbytes, 16))
    return "".join(f"{16 * i:08x}: {row.hex(' ', -2):39}  .#/*{{ ab\n" for i, row in enumerate(rows))


FORMS = {
    "xxd -p.hex": lambda x: x.tobytes().hex("\n", -30),
    "xxd -p.txt": lambda x: x.tobytes().hex("\n", -30),
    "xxd.txt": xxd,
    "xxd -i.h": lambda x: f"unsigned char y[] = {{\n{byte_list(x)}\n}};\nunsigned int y_len = {x.nbytes};\n",
    "xxd -i.txt": lambda x: f"unsigned char y[] = {{\n{byte_list(x)}\n}};\nunsigned int y_len = {x.nbytes};\n",
    "xxd -i from a pipe.inc": byte_list,
    "byte literals.hex": byte_list,
    "byte literals.txt": byte_list,
    "spaced bytes.TXT": lambda x: x.tobytes().hex(" ").upper(),
    "printf.txt": printf_x,
    "writememh.mem": lambda x: "// 0x00000000\n" + x.byteswap().tobytes().hex("\n", x.itemsize),
    "lines.txt": lambda x: "# scores\n" + numbers(x, "\n"),
    "savetxt.txt": lambda x: numbers(x, " ", "{:.18e}"),
    "commas.csv": lambda x: numbers(x, ",", '"{}"') + ",,\n",
    "python.txt": lambda x: str(x.tolist()),
    "nested.cc": lambda x: (
        f'#include "y.h"\nextern "C" {{\nalignas(16) const T y[1][{x.size}] = {{ /* a {{\n1, */\n'
        f"{{{numbers(x, ', // 7' + chr(10))}}},\n}};\nconst int n = 3;\n}}\n"
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_values(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tensor_text, "_BLOCK", 100)
    for dtype in (np.int8, np.uint8, np.int16, np.int32, np.float32):
        x = oracles.random_array(np.random.default_rng(0), (2, 41), dtype)
        for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
            (tmp_path / name).write_text(FORMS[name](x), encoding, newline=newline)
            np.testing.assert_array_equal(read_tensor(tmp_path / name, x), x, strict=True)
        (found,) = InputReader([acl.TensorInfo((1, 41), dtype)], ImageRecipe())(tmp_path / name).arrays
        np.testing.assert_array_equal(found, x, strict=True)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "10 20", [10, 20]),
        ("a.hex", "10 20", [16, 32]),
        ("a.txt", "00 20", [0, 32]),
        ("a.txt", "005 020", [5, 20]),
        ("a.txt", "8075", [-128, 117]),
        ("a.txt", "1e10", [30, 16]),
        ("a.txt", "ffffff80 7f", [-128, 127]),
    ],
)
def test_digits_that_could_be_decimal_or_hex(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    assert read_tensor(tmp_path / name, np.zeros(2, np.int8)).tolist() == expected


@pytest.mark.parametrize(
    ("name", "text", "like", "message"),
    [
        ("a.txt", "Output: 1 2", np.int8([0, 0]), "'Output:' is not a number"),
        ("a.txt", "1 200", np.int8([0, 0]), "'200' is outside -128 to 127"),
        ("a.txt", "0.25 0.75", np.int8([0, 0]), "'0.25' is not a whole number; give the stored integers"),
        ("a.txt", "[1 ... 2]", np.int8([0, 0]), "'...' is not a number"),
        ("a.txt", "1 2 3", np.int8([0, 0]), r"it has 3 values, but int8\[2\] has 2"),
        ("a.txt", "", np.int8([0, 0]), "it has 0 values"),
        ("a.txt", "0000803f", np.float32([0]), "a value or its bytes in reverse"),
        ("a.csv", "0,5;0,25", np.zeros(4, np.float32), "'0,5' could be one number or two"),
        ("a.h", "int a[] = {1, 2};\nint b[] = {3, 4};", np.int8([0, 0]), "more than one array"),
        ("a.dat", "\1\2\0\0\0\0\3", np.int8([0, 0]), r"not text; .* \.bin or \.raw"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, name, text, like, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(acl.ValidationError, match=f"{name}: .*{message}"):
        read_tensor(tmp_path / name, like)
