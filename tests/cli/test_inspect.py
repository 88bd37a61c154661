import numpy as np
import pytest

import acl_jax as acl
from tests.support.commands import acl_jax
from tests.support.graphs import AROUND, quant, sketched

NAME = "[red]x[/]\x1b[2J\nRefusals: none"


@pytest.fixture(autouse=True)
def _model_file(tmp_path, monkeypatch):
    def draw(g):
        x = g.input(acl.TensorInfo((1, 7, 6, 4), np.int8, quant=quant(np.int8), name=NAME))
        grouped = g.conv(g.pad(x, AROUND), (3, 3), groups=2, outputs=2)
        pooled = g.pool2d(g.pad(g.conv(grouped, (1, 1)), AROUND), "avg", 3)
        return g.split(pooled, (1, 3), 3)

    monkeypatch.chdir(tmp_path)
    acl.save(acl.Model(sketched(draw)), "model.tflite")


def test_json_has_the_layers_their_costs_and_the_rewrites():
    report = acl_jax("inspect", "model.tflite", "--json", "--backends", "cpu").report
    layers = report["layers"]
    assert [layer["kind"] for layer in layers] == ["pad", "conv2d", "conv2d", "pad", "pool2d", "split"]
    assert [layer["macs"] for layer in layers] == [0, 8 * 7 * 2 * 18, 8 * 7 * 4 * 2, 0, 0, 0]
    assert [layer["weight_bytes"] for layer in layers] == [0, 36 + 8, 8 + 16, 0, 0, 0]
    assert (report["macs"], report["weight_bytes"]) == (2016 + 448, 68)
    assert report["peak_activation_bytes"] == 8 * 7 * 2 + 8 * 7 * 4
    assert [output["shape"] for output in layers[-1]["outputs"]] == [[1, 3, 3, 1], [1, 3, 3, 3]]
    assert (report["inputs"][0]["name"], report["inputs"][0]["zero_point"]) == (NAME, -7)
    assert [(rewrite["rule"], rewrite["backend"]) for rewrite in report["rewrites"]] == [
        ("fold_pad_into_convolution", None),
        ("fold_pad_into_quantized_average", "cpu"),
    ]
    assert layers[0]["runs_in"] == layers[1]["runs_in"] == report["nodes"][0]["name"]
    assert report["refusals"] == []


def test_neon_shows_its_refusals_and_acls_methods():
    report = acl_jax("inspect", "model.tflite", "--json", "--backends", "neon,reference").report
    assert [layer["backend"] for layer in report["layers"]] == ["reference"] * 2 + ["neon"] * 4
    assert (report["rounding"], report["layers"][2]["method"]) == ("acl", "GEMM")
    (refusal,) = report["refusals"]
    assert (refusal["backend"], refusal["kind"]) == ("neon", "conv2d")
    assert "no groups" in refusal["reason"]


def test_text_has_every_section_and_shows_names_as_plain_text():
    code, out, err = acl_jax("inspect", "model.tflite", "--backends", "neon,reference")
    assert (code, err) == (0, "")
    assert r"[red]x[/]\x1b[2J\nRefusals: none" in out
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert {"MACs 2,464", "Layers 6; after optimisation 1 on reference, 4 on neon", "Refusals: 1"} <= set(lines)
    assert "generic fold_pad_into_convolution pad_0 + conv_2d_1 -> folded-pad_0-into-conv_2d_1" in lines
    assert any(line.endswith("int8[1, 8, 7, 4] 0.5 3 448 24 neon GEMM") for line in lines)


def test_a_model_that_the_backends_cannot_run_is_an_error_with_the_reasons():
    acl_jax("inspect", "model.tflite", "--backends", "neon").assert_fails("neon refuses", "no groups")
    acl_jax("inspect", "absent.tflite").assert_fails("absent.tflite")
