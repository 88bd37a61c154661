import json

import pytest

import acl_jax as acl
from acl_jax.cli import main
from acl_jax.workflows.demo import MODEL_PATH

QUICK = ["bench", str(MODEL_PATH), "--seconds", "0", "--batch", "1"]


def test_it_reports_the_models_own_layers_slowest_first(capsys):
    assert main([*QUICK, "--top", "3", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    layers, nodes = report["slowest_layers"], {node.name: node.kind for node in acl.load(MODEL_PATH).graph.nodes}
    assert len(layers) == 3
    assert all(nodes[layer["name"]] == layer["kind"] for layer in layers)
    assert [layer["ms"] for layer in layers] == sorted((layer["ms"] for layer in layers), reverse=True)
    assert min(report["latency_ms"], report["samples_per_second"]) > 0


@pytest.mark.parametrize("option", [["--batch", "0"], ["--seconds", "-1"], ["--rounding", "nearest"]])
def test_a_wrong_option_is_a_usage_error(option, capsys):
    assert main([*QUICK, *option]) == 2
    assert option[0].removeprefix("--") in capsys.readouterr().err.partition("Error:")[2]
