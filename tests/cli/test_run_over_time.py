"""`run`, and the other commands that read an INPUT, on audio and on streams."""

import numpy as np
import pytest
import soundfile
from scipy.signal import resample

import acl_jax as acl
from tests.support import data
from tests.support.commands import acl_jax
from tests.support.sounds import SECOND, chirp, copier, running_sum


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(*arguments):
    outcome = acl_jax("run", *arguments, "--out", "y.npz")
    assert outcome.code == 0, outcome.err
    with np.load("y.npz") as file:
        return file["output_0"]


@pytest.mark.parametrize(
    ("model", "classes"),
    [("micro_speech_int8", {"silence": 0, "yes": 2, "no": 3}), ("mlperf_kws_dscnn_int8", {"silence": 10, "yes": 9})],
)
def test_published_keyword_models_hear_the_words(model, classes):
    files = [data.path(f"models/more/{word}.wav") for word in classes]
    soundfile.write("studio.wav", resample(soundfile.read(files[1])[0], 44_100)[:, None] * [1, 1], 44_100, "PCM_24")
    report = acl_jax("run", data.path(f"models/{model}.tflite"), *files, "studio.wav", "--json").report
    assert [sample["top"][0]["index"] for sample in report["samples"]] == [*classes.values(), classes["yes"]]


def test_a_wake_word_model_streams_as_litert_does():
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    model, sound = data.path("models/more/wakeword_streaming_int8.tflite"), data.path("models/more/yes.wav")
    litert, expected = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF), []
    litert.allocate_tensors()
    for step in acl.read_audio(sound, acl.load(model)):
        litert.set_tensor(litert.get_input_details()[0]["index"], step)
        litert.invoke()
        expected += list(litert.get_tensor(litert.get_output_details()[0]["index"]))
    assert len(expected) == 49
    np.testing.assert_array_equal(saved(model, sound), expected, strict=True)


def test_each_file_is_a_stream_of_steps_in_any_form():
    acl.save(running_sum((1, 2)), "sum.tflite")
    steps = np.float32([[1, 2], [3, 4], [5, 6]])
    np.save("rows.npy", steps), np.save("stack.npy", steps[:, None]), np.save("one.npy", steps[0])
    steps.tofile("raw.bin")
    expected = np.concatenate([steps.cumsum(0)] * 3 + [steps[:1]])[:, None]
    np.testing.assert_array_equal(saved("sum.tflite", "rows.npy", "stack.npy", "raw.bin", "one.npy"), expected)
    assert acl_jax("run", "sum.tflite", "rows.npy").out.splitlines() == [
        "rows.npy",
        "  step  class 0  class 1",
        "     0   1.0000   2.0000",
        "     1   4.0000   6.0000",
        "     2   9.0000  12.0000",
    ]
    np.save("wrong.npy", steps.T)
    acl_jax("run", "sum.tflite", "wrong.npy").assert_fails("must have shape (1, 2) or (steps, 1, 2), got (2, 3)")
    np.save("none.npy", steps[:0])
    acl_jax("run", "sum.tflite", "none.npy").assert_fails("no steps")


def test_one_score_over_time_has_its_peak_marked():
    model = running_sum((1, 4000), lambda g, total: g.activation(g.mean(total, 1, keepdims=True), "logistic"))
    acl.save(model, "wake.tflite")
    soundfile.write("sound.wav", np.repeat([0, 0.5, 0.5, -1], 4000), SECOND)
    outcome = acl_jax("run", "wake.tflite", "sound.wav")
    assert outcome.err == "Audio recipe: mono at 16,000 Hz, samples of -1..1, steps of 250 ms, as float32\n"
    assert outcome.out.splitlines()[1:] == [
        "  seconds   score",
        "     0.25  0.5000  ##########",
        "     0.50  0.6225  ############",
        "     0.75  0.7311  ###############",
        "     1.00  0.5000  ##########",
        "  Highest: 0.7311 at 0.75 s",
    ]


@pytest.mark.parametrize("shape", [(4000,), (1, 4000)])
def test_a_long_sound_is_scored_window_by_window(shape):
    acl.save(copier(shape), "copy.tflite")
    sound = np.zeros(8000)
    sound[[100, 4200, 7000]] = 0.25, 0.5, 0.75
    soundfile.write("sound.wav", sound, 8000)
    samples = acl_jax("run", "copy.tflite", "sound.wav", "--rate", 8000, "--json").report["samples"]
    assert [(s["seconds"], s["top"][0]["index"]) for s in samples] == [(0.5, 100), (0.75, 2200), (1, 3000)]
    assert acl_jax("run", "copy.tflite", "sound.wav", "--rate", 8000).out.split()[-3:] == ["1.00", "3000", "0.7500"]


def test_the_other_commands_read_audio():
    acl.save(copier((1, 4000)), "copy.tflite")
    soundfile.write("sound.wav", chirp(6000), SECOND)
    assert acl_jax("dump", "copy.tflite", "sound.wav", "--out-dir", "golden").code == 0
    sound = soundfile.read("sound.wav")[0]
    np.testing.assert_array_equal(np.load("golden/input_0.npy"), [sound[:4000], sound[2000:]])
    assert acl_jax("compare", "copy.tflite", "sound.wav", "--json").report["ok"]
    outcome = acl_jax("bench", "copy.tflite", "sound.wav", "--seconds", 0, "--top", 0, "--json")
    assert outcome.report["batch"] == 32
    assert "Audio recipe" in outcome.err


def test_eval_takes_a_wake_word_s_highest_score(tmp_path):
    model = running_sum((1, 4000), lambda g, total: g.activation(g.mean(total, 1, keepdims=True), "logistic"))
    acl.save(model, "wake.tflite")
    for name, levels in {"a/low": [-0.5, 0.2], "a/false alarm": [-0.1, 0.5], "b/brief": [-0.1, 0.5, -0.9]}.items():
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"set/{name}.wav", np.repeat(levels, 4000), SECOND)
    report = acl_jax("eval", "wake.tflite", "set", "--json").report
    assert (report["top1_count"], report["count"]) == (2, 3)
    assert [mistake["file"] for mistake in report["mistakes"]] == ["a/false alarm.wav"]


def test_eval_averages_the_windows_of_a_sound(tmp_path):
    g = acl.GraphBuilder()
    level = g.reshape(g.mean(g.input(acl.TensorInfo((4000,), np.float32)), 0, keepdims=True), (1, 1))
    acl.save(acl.Model(g.build(g.concatenate([g.neg(level), level], 1))), "sign.tflite")
    for name, levels in {"minus": [0.1, -0.5, 0.1], "plus": [-0.1, 0.5, -0.1]}.items():
        (tmp_path / "set" / name).mkdir(parents=True)
        soundfile.write(f"set/{name}/x.flac", np.repeat(levels, 4000), SECOND)
    assert acl_jax("eval", "sign.tflite", "set", "--json").report["top1"] == 1
