import socket

import numpy as np
import pytest

import acl_jax as acl
from tests.support.classifiers import image_classifier, passthrough, right_answers, write_images
from tests.support.commands import acl_jax, finish, start
from tests.support.litert import LiteRT

COUNT = 301  # No number of devices or processes divides it, with or without the two unreadable files.


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The model's file, the folder, the images' names and labels, and LiteRT's counts."""
    root = tmp_path_factory.mktemp("eval")
    model, folder = root / "model.tflite", root / "mes données"
    acl.save(image_classifier(), model)
    names, inputs, labels = write_images(folder, COUNT)
    (folder / "class 0/cut.png").write_bytes((folder / names[0]).read_bytes()[:100])
    for stray in ("class 0/empty.jpg", "class 1/Thumbs.db", "class 1/.hidden.png"):
        (folder / stray).touch()
    expected = (*right_answers(*LiteRT(model).each_sample(inputs), labels), COUNT)
    return model, folder, list(zip(names, labels, strict=True)), expected


def counts(report):
    return report["top1_count"], report["top5_count"], report["count"]


def test_the_accuracy_is_litert_s(job):
    model, folder, _, expected = job
    report = acl_jax("eval", model, folder, "--batch", 32, "--json").report
    assert counts(report) == expected
    assert (report["top1"], report["top5"]) == (expected[0] / COUNT, expected[1] / COUNT)
    assert [file["file"] for file in report["unreadable"]] == ["class 0/cut.png", "class 0/empty.jpg"]
    assert report["ignored"] == ["class 1/Thumbs.db"]
    assert set(report["samples_per_second"]) == {"decode", "model", "overall"}


def test_the_text_lists_what_was_left_out(job):
    model, folder, _, (top1, _, _) = job
    outcome = acl_jax("eval", model, folder)
    assert outcome.out.split()[:5] == ["Top-1", f"{top1 / COUNT:.2%}", str(top1), "of", "301"]
    for phrase in ("Unreadable, and not counted: 2", "cut.png: it is damaged", "empty.jpg: it is empty", "Thumbs.db"):
        assert phrase in outcome.out
    assert outcome.err == "Image recipe: RGB, no crop, bilinear resize to 8x8, pixel - 128, as int8 NHWC\n"


def test_unreadable_files_are_in_the_headline_and_fail_a_strict_run(job):
    outcome = acl_jax("eval", *job[:2], "--strict")
    assert outcome.out.splitlines()[0].endswith("of 301 (2 of the 303 files could not be read)")
    assert outcome.code == 1
    assert "error: 2 of the 303 files could not be read" in outcome.err


def test_what_else_flatters_an_accuracy_is_said(tmp_path):
    acl.save(passthrough((1, 1, 3)), tmp_path / "model.tflite")
    for name in "abc":
        (tmp_path / "set" / name).mkdir(parents=True)
    for name in ("1.npy", "2.npy"):
        np.save(tmp_path / "set/a" / name, np.float32([[1, 0, 0]]))
    (tmp_path / "truth.txt").write_text("./a/1.npy 0")
    command = "eval", tmp_path / "model.tflite", tmp_path / "set", "--strict"
    outcome = acl_jax(*command)
    assert outcome.code == 0
    assert "2 of 2 (the model has only 3 classes)" in outcome.out.splitlines()[1]
    assert "Class folders without a sample: 2 (b, c)" in outcome.out
    assert acl_jax(*command, "--truth", tmp_path / "truth.txt", "--json").report["unlisted"] == ["a/2.npy"]


def test_a_terminal_gets_a_progress_bar(job, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    outcome = acl_jax("eval", *job[:2], "--json")
    assert "303/303" in outcome.err
    assert counts(outcome.report) == job[-1]


def test_a_truth_file_with_an_offset(job, tmp_path):
    model, folder, samples, expected = job
    truth = tmp_path / "truth.csv"
    truth.write_text("".join(f"{name};{label + 1}\n" for name, label in [*samples, ("gone.png", 0)]), "utf-16")
    acl_jax("eval", model, folder, "--truth", truth).assert_fails("--label-offset")
    report = acl_jax("eval", model, folder, "--truth", truth, "--label-offset", -1, "--json").report
    assert counts(report) == expected
    assert [file["file"] for file in report["unreadable"]] == ["gone.png"]


def test_nothing_readable_is_an_error(job, tmp_path):
    (tmp_path / "truth.txt").write_text("a.png 0\nb.png 1")
    outcome = acl_jax("eval", job[0], tmp_path, "--truth", tmp_path / "truth.txt")
    outcome.assert_fails("none of the 2 files can be read", "a.png: No such file")


def test_numbered_folders_that_sort_oddly_get_a_note(job, tmp_path):
    for name in ("2", "10"):
        (tmp_path / name).symlink_to(job[1] / "class 3")
    assert "sorted as text (10, 2, ...)" in acl_jax("eval", job[0], tmp_path, "--label-offset", 0).err


def on_loopback(tmp_path, *arguments_of_each):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", len(arguments_of_each)]
    processes = [
        start("eval", *arguments, *shared, "--process-id", index, cache_home=tmp_path)
        for index, arguments in enumerate(arguments_of_each)
    ]
    try:
        return [finish(process) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_two_processes_count_as_one_does(job, tmp_path):
    model, folder, _, expected = job
    first, second = on_loopback(tmp_path, [model, folder, "--json"], [model, folder, "--json"])
    assert counts(first.report) == expected
    assert (first.report["processes"], len(first.report["unreadable"])) == (2, 2)
    assert (second.code, second.out) == (0, "")


def test_a_failure_in_one_process_ends_all(job, tmp_path):
    first, second = on_loopback(tmp_path, job[:2], [job[0], tmp_path / "absent"])
    first.assert_fails("process 1 failed: there is no folder")
    second.assert_fails("there is no folder")
