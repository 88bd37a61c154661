import numpy as np
import pytest
from PIL import Image

import acl_jax as acl
from tests.support.commands import acl_jax
from tests.support.litert import LiteRT
from tests.support.onnx_files import EXPORTED, onnxruntime_outputs

RESNET = EXPORTED / "resnet.onnx"
X = np.random.default_rng(0).standard_normal((12, 3, 32, 32), np.float32)


@pytest.fixture
def samples(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    np.save(folder / "batch.npy", X[:11])
    np.save(folder / "one.npy", X[11])
    return folder


@pytest.mark.parametrize(("flags", "axes"), [((), (0, 2, 3, 1)), (("--keep-layout",), (0, 1, 2, 3))])
def test_convert(flags, axes, tmp_path):
    report = acl_jax("convert", RESNET, tmp_path / "m.tflite", *flags, "--json").report
    x = X[:1].transpose(axes)
    assert report["inputs"][0]["shape"] == list(x.shape)
    np.testing.assert_allclose(LiteRT(tmp_path / "m.tflite")(x), onnxruntime_outputs(RESNET, X[:1]), atol=1e-5)


def test_quantize_reports_what_compare_does(samples, tmp_path):
    out = tmp_path / "m.tflite"
    report = acl_jax("quantize", RESNET, samples, "--output", out, "--keep-layout", "--json").report
    np.save(tmp_path / "all.npy", X)
    compared = acl_jax("compare", RESNET, tmp_path / "all.npy", "--against", out)
    (output,) = report["fidelity"]["outputs"]
    assert (report["samples"], report["inputs"][0]["dtype"]) == (12, "int8")
    assert output["snr_db"] > 25
    assert f"ratio {output['snr_db']:.1f} dB, top-1 agreement {output['top1']:.1%}" in compared.out


def test_quantize_takes_images_and_skips_what_it_cannot_read(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (3, 20, 50, 3), np.uint8)):
        Image.fromarray(pixels).save(folder / f"{index}.png")
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    flags = "--mean", "0", "--std", "255", "--input-type", "uint8", "--keep-float", "0,1", "--keep-float", "mean"
    outcome = acl_jax("quantize", RESNET, folder, "--output", tmp_path / "m.tflite", *flags)
    assert "uint8[1, 32, 32, 3] -> int8[1, 10], from 3 samples" in outcome.out
    assert "broken.jpg" in outcome.err
    model = acl.load(tmp_path / "m.tflite")
    assert model.inputs[0].quant.scale == pytest.approx(1 / 255, rel=0.1)
    assert "transpose" not in [node.kind for node in model.graph.nodes]


def test_a_remark_is_a_warning(samples, tmp_path):
    outcome = acl_jax("quantize", EXPORTED / "yolo.onnx", samples, "--output", tmp_path / "m.tflite")
    assert "stays float32" in outcome.err
    assert "-> float32[1, 7, 80]" in outcome.out


def test_mistakes_leave_no_file(samples, tmp_path):
    out = tmp_path / "m.tflite"
    acl_jax("quantize", RESNET, samples, "--output", out, "--keep-float", "head").assert_fails("no layers are named")
    acl_jax("quantize", EXPORTED / "gru.onnx", samples, "--output", out).assert_fails("must have shape")
    acl_jax("quantize", RESNET, samples, "--output", samples / "one.npy").assert_fails("would overwrite")
    acl_jax("quantize", RESNET, samples, "--output", tmp_path / "no" / "m.tflite").assert_fails("cannot write")
    assert acl_jax("quantize", RESNET, samples, "--output", out, "--weights", "int2").code == 2
    assert acl_jax("convert", RESNET, tmp_path / "m.onnx").code == 2
    assert [path.name for path in tmp_path.iterdir()] == ["samples"]
