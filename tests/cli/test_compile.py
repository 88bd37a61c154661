"""`compile`, and `inspect --target`."""

import re
import subprocess

import numpy as np
import pytest

import acl_jax as acl
from tests.support import data
from tests.support.commands import acl_jax
from tests.support.generated import board_for, run_program
from tests.support.kernel_networks import others


@pytest.fixture
def digits(tmp_path):
    acl.save(acl.load_demo(1)[0], tmp_path / "digits.tflite")
    return tmp_path / "digits.tflite"


@pytest.mark.parametrize("target", ["host", "cortex-a53", "cortex-m4"])
def test_the_self_test_passes_and_can_fail(digits, target, tmp_path):
    board_for(target)
    assert acl_jax("compile", digits, "--target", target, "--output", tmp_path, "--self-test").code == 0
    assert run_program(target, tmp_path, "model_self_test.c", "model.o").stdout == "model: self-test passed\n"
    source = tmp_path / "model_self_test.c"
    source.write_text(re.sub(r"(golden_output0\[1\]\[10\] = \{\{\s+)0x\w+", r"\g<1>0x55", source.read_text()))
    failed = run_program(target, tmp_path, "model_self_test.c", "model.o")
    assert (failed.returncode, failed.stdout.splitlines()[0]) == (1, "model: output0 is wrong in 1 places at step 0")


@pytest.mark.parametrize("name", ["wakeword_streaming_int8", "keyword_svdf_int8", "mnist_lstm_int8", "resnet8_16x8"])
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_published_models_of_other_kinds_pass_their_self_test(name, target, tmp_path):
    flags = "--target", target, "--output", tmp_path, "--self-test", "--rounding", "tflite_micro"
    assert acl_jax("compile", data.path(f"models/more/{name}.tflite"), *flags).code == 0
    assert run_program(target, tmp_path, "model_self_test.c", "model.o").returncode == 0


def test_two_models_link_into_one_program(digits, tmp_path):
    acl.save(acl.Model(others(np.float32)), tmp_path / "other.tflite")
    for name in ("digits", "other"):
        flags = "--target", "host", "--output", tmp_path, "--name", name, "--self-test"
        assert acl_jax("compile", tmp_path / f"{name}.tflite", *flags).code == 0
    (tmp_path / "main.c").write_text(
        '#include "digits.h"\n#include "other.h"\nint digits_self_test(void), other_self_test(void);\n'
        "int main(void) { return digits_self_test() + other_self_test() + (DIGITS_OUTPUT0_BYTES != 10); }"
    )
    sources = "main.c", "digits_self_test.c", "other_self_test.c", "digits.o", "other.o"
    done = run_program("host", tmp_path, "-DDIGITS_SELF_TEST_NO_MAIN", "-DOTHER_SELF_TEST_NO_MAIN", *sources)
    assert (done.returncode, done.stdout.count("passed")) == (0, 2)


def test_the_header_describes_each_tensor_and_keeps_its_name_as_text(tmp_path):
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo((1, 6), np.int8, quant=acl.Quantization(0.1, -3), name="*/ #error ??/\n\\"))
    acl.save(acl.Model(g.build(g.dequantize(x))), tmp_path / "m.tflite")
    assert acl_jax("compile", tmp_path / "m.tflite", "--target", "host", "--output", tmp_path).code == 0
    (tmp_path / "main.c").write_text(
        '#include "model.h"\nint shape[] = MODEL_INPUT0_SHAPE;\n'
        "int main(void) { return shape[1] != 6 || MODEL_INPUT0_SCALE != 0.1f || 1-MODEL_INPUT0_ZERO_POINT != 4; }"
    )
    assert run_program("host", tmp_path, "-std=c99", "-pedantic", "main.c").returncode == 0


def test_the_sizes_are_the_object_s(digits, tmp_path):
    board_for("cortex-m4")
    report = acl_jax("compile", digits, "--target", "cortex-m4", "--output", tmp_path, "--json").report
    listing = subprocess.run(["arm-none-eabi-size", tmp_path / "model.o"], capture_output=True, text=True, check=True)
    flash, *writable = map(int, listing.stdout.splitlines()[1].split()[:3])
    assert (report["flash_bytes"], writable) == (pytest.approx(flash, abs=256), [0, 0])  # It counts unwinding tables.
    assert f"#define MODEL_ARENA_BYTES {report['arena_bytes']}\n" in (tmp_path / "model.h").read_text()
    shown = acl_jax("inspect", digits, "--target", "cortex-m4").out
    assert f"{report['arena_bytes']:,} bytes; fullest at {report['peak_layer']}" in shown


def test_every_operator_without_a_kernel_is_named_and_nothing_is_written(tmp_path):
    g = acl.GraphBuilder()
    y = g.cumsum(g.sin(g.input(acl.TensorInfo((1, 4), np.float32))), 1)
    acl.save(acl.Model(g.build(y)), tmp_path / "m.tflite")
    outcome = acl_jax("compile", tmp_path / "m.tflite", "--target", "cortex-m4", "--output", tmp_path / "out")
    outcome.assert_fails("sin of float32", "cumsum of float32")
    assert not (tmp_path / "out").exists()


def test_bad_arguments(digits, tmp_path):
    for flags in (("--target", "cortex-m0"), ("--target", "host", "--name", "my model")):
        assert acl_jax("compile", digits, "--output", tmp_path, *flags).code == 2
    acl_jax("compile", digits, "--target", "host", "--output", digits).assert_fails()
