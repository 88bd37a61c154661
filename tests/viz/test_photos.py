"""Models whose outputs are constants, or simple functions of the photo, so that every pixel's place is known."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import acl_jax as acl
from acl_jax.viz.canvas import colour_of
from tests.support import data
from tests.support.commands import acl_jax

GREY = (90, 90, 90)


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    """400 wide and 200 high once it is upright, with a red patch."""
    monkeypatch.chdir(tmp_path)
    image, exif = Image.new("RGB", (400, 200), GREY), Image.Exif()
    image.paste((250, 0, 0), (200, 50, 300, 100))
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("photo.png", exif=exif)
    return np.asarray(image)


def save(outputs, shape=(1, 32, 32, 3)):
    """`outputs` gets the builder, the input, and a function that makes a tensor of given values."""
    g = acl.GraphBuilder()
    x = g.input(acl.TensorInfo(shape, np.float32))
    zero = g.mul(g.max(g.reshape(x, (1, -1)), 1), np.float32([0]))
    acl.save(acl.Model(g.build(*outputs(g, x, lambda values: g.add(zero, np.float32(values))))), "model.tflite")


def drawn(*options):
    [sample] = acl_jax("run", "model.tflite", "photo.png", "--draw", "out.png", "--json", *options).report["samples"]
    with Image.open("out.png") as image:
        assert (image.size, image.getexif()) == ((400, 200), {})
        return sample, np.asarray(image)


def detector(g, x, given):
    anchors = np.float32([[0.5, 0.25, 0.5, 0.25], [0.5, 0.8, 0.2, 0.1]])  # The centre's y and x, the height and width.
    scores = given([[[0.1, 0.9], [0.3, 0.0]]])
    options = {"num_classes": 2, "max_detections": 4, "score_threshold": 0.2, "iou_threshold": 0.5}
    boxes, classes, scores, count = g.detection_postprocess(given(np.zeros((1, 2, 4))), scores, anchors, **options)
    return scores, boxes, count, classes  # As TensorFlow 2 orders them.


@pytest.mark.parametrize(("crop", "edges"), [(1, [50, 50, 150, 150]), (0.5, [125, 75, 175, 125])])
def test_boxes_land_on_the_photo_through_the_crop(tmp_path, crop, edges):
    save(detector)
    (tmp_path / "labels.txt").write_text("???\nant\nchâteau\x1b\n", "utf-8")
    sample, pixels = drawn("--crop", crop, "--labels", "labels.txt")
    [box] = sample["boxes"]
    assert (box["index"], box["label"], sample["units"]) == (1, "château\x1b", "pixels")
    np.testing.assert_allclose([box[edge] for edge in ("left", "top", "right", "bottom")], edges, atol=1e-3)
    left, top, right, bottom = edges
    for x, y in ((left, 100), (right, 100), (left + 5, top), (left + 5, bottom)):
        assert tuple(pixels[y, x]) == colour_of(1)
    assert tuple(pixels[100, left + 5]) == tuple(pixels[100, left - 5]) == GREY


def test_boxes_are_listed_without_a_picture():
    save(detector)
    np.save("x.npy", np.zeros((32, 32, 3), np.float32))
    lines = acl_jax("run", "model.tflite", "photo.png", "x.npy", "--threshold", 0).out.splitlines()
    assert [line.split() for line in lines[2:4]] == [
        ["1", "0.9000", "50", "50", "150", "150"],
        ["0", "0.3000", "300", "80", "340", "120"],
    ]
    assert lines[6].split()[2:] == ["0.125", "0.250", "0.375", "0.750"]
    assert "No box" in acl_jax("run", "model.tflite", "photo.png", "--threshold", 0.95).out


def redness(g, x, axis=3):
    return g.gather(x, np.int32([0]), axis=axis)


MASKS = {
    "indices": lambda g, x, given: [g.argmax(g.concatenate([g.neg(redness(g, x)), redness(g, x)], 3), 3)],
    "scores": lambda g, x, given: [g.concatenate([g.neg(redness(g, x)), redness(g, x)], 3)],
    "channels first": lambda g, x, given: [g.concatenate([g.neg(redness(g, x, 1)), redness(g, x, 1)], 1)],
    "one probability": lambda g, x, given: [g.activation(redness(g, x), "logistic")],
    "coarse": lambda g, x, given: [g.pool2d(MASKS["scores"](g, x, given)[0], "avg", 2)],
}


@pytest.mark.parametrize("form", MASKS)
def test_a_mask_covers_what_it_should_and_has_a_legend(photo, form):
    save(MASKS[form], (1, 3, 32, 48) if form == "channels first" else (1, 32, 48, 3))
    changed = (drawn()[1] != photo).any(axis=-1)
    assert changed[56:94, 208:292].all()
    changed[44:106, 192:308] = False  # The patch, give or take a cell.
    assert changed[185:192, 10:60].all()
    assert not changed[:160].any()


def test_a_map_of_plain_numbers_is_shaded():
    save(lambda g, x, given: [redness(g, x)])
    pixels = drawn()[1].sum(axis=-1)
    assert pixels[75, 250] > 2 * pixels[20, 20]


def heat(size, extra=0):
    values = np.full((1, size, size, 17), -9.0 if extra else 0.0)
    values[0, size // 4, size // 2, 5] = 9 if extra else 0.9
    return values


def body(*rest):
    values = np.zeros((17, 3))
    values[5] = 0.25, 0.5, 0.9
    return np.append(values, rest)


POINTS = {
    "listed": (lambda g, x, given: [given(body().reshape(1, 1, 17, 3))], (200, 50)),
    "several bodies": (lambda g, x, given: [given([[body(0, 0, 1, 1, 1), np.zeros(56)]])], (200, 50)),
    "heat maps": (lambda g, x, given: [given(heat(8))], (225, 62.5)),
    "with offsets": (
        lambda g, x, given: [given(np.zeros((1, 5, 5, 34)) + np.repeat([0.25, 4.5], 17)), given(heat(5, extra=1))],
        (250, 50),
    ),
    "landmarks": (
        lambda g, x, given: [given([np.ravel([[16, 8, 0, 9 if k == 5 else -9, 0] for k in range(33)])]), given([[9]])],
        (200, 50),
    ),
}


@pytest.mark.parametrize("form", POINTS)
def test_keypoints(form):
    outputs, (x, y) = POINTS[form]
    save(outputs)
    sample, pixels = drawn()
    [point] = sample["keypoints"]
    assert (point["point"], point["x"], point["y"]) == (5, pytest.approx(x), pytest.approx(y))
    assert tuple(pixels[round(y), round(x)]) == colour_of(0)


def test_classes_are_written_in_a_corner_and_python_draws_the_same(photo, tmp_path):
    save(lambda g, x, given: [given([[0.1, 0.7, 0.2]])])
    (tmp_path / "labels.txt").write_text("ant\nbee\ncat\n")
    sample, pixels = drawn("--labels", "labels.txt")
    assert [entry["label"] for entry in sample["top"]] == ["bee", "cat", "ant"]
    assert not (pixels != photo)[:100].any()
    model = acl.load("model.tflite")
    np.testing.assert_array_equal(acl.viz.draw(model, "photo.png", labels=["ant", "bee", "cat"]), pixels)
    assert (np.asarray(acl.viz.draw(model, "photo.png", labels={1: "eel"})) != pixels).any()
    Image.new("L", (1, 1)).save("dot.png")
    assert acl.viz.draw(model, "dot.png").size == (1, 1)


@pytest.mark.parametrize(
    ("shapes", "phrase"),
    [
        ([(1, 200, 4), (1, 200, 2)], "raw values for 200 anchors, and need decoding: the anchors and non-maximum"),
        ([(1, 4, 4, 18), (1, 8, 8, 18)], "raw heads, on grids of 4x4, 8x8"),
        ([(1, 2, 2, 30)], "name it with --draw-as"),
    ],
)
def test_what_is_missing_is_said(tmp_path, shapes, phrase):
    save(lambda g, x, given: [given(np.zeros(shape)) for shape in shapes])
    acl_jax("run", "model.tflite", "photo.png", "--draw", "out.png").assert_fails(phrase)
    assert not (tmp_path / "out.png").exists()


def test_the_kind_can_be_named():
    save(lambda g, x, given: [given(np.zeros((1, 2, 2, 30)) + np.eye(30)[7])])
    assert drawn("--draw-as", "mask")[0]["classes"] == [{"index": 7, "label": None, "share": 1}]
    acl_jax("run", "model.tflite", "photo.png", "--draw", "out.png", "--draw-as", "boxes").assert_fails("as boxes")


def test_a_folder_of_photos_gives_a_folder_of_pictures(tmp_path):
    save(detector)
    for name in ("in/a.jpg", "in/sub/a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30)).save(name)
    assert acl_jax("run", "model.tflite", "in", "--draw", "out.png").code == 2
    assert acl_jax("run", "model.tflite", "in", "--draw", "out").code == 0
    assert sorted(path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/**/*.png")) == [
        "a.png",
        "sub/a.png",
    ]
    acl_jax("run", "model.tflite", "in", "--draw", "out").assert_fails("not empty")
    for target in ("in", "in/a.jpg"):
        acl_jax("run", "model.tflite", "in", "--draw", target).assert_fails("overwrite")
    np.save("in/z.npy", np.zeros((32, 32, 3), np.float32))
    acl_jax("run", "model.tflite", "in", "--draw", "other").assert_fails("z.npy is not one")
    assert not (tmp_path / "other").exists()


def test_matplotlib_is_not_needed():
    save(detector)
    code = "import sys; sys.modules['matplotlib'] = None; from acl_jax.cli import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", f"import sys; sys.path = {sys.path!r}; {code}"]
    subprocess.run([*command, "run", "model.tflite", "photo.png", "--draw", "out.jpg"], check=True, capture_output=True)
    assert Image.open("out.jpg").format == "JPEG"


def test_a_published_segmenter_gets_its_own_recipe_and_labels():
    model, astronaut = data.path("models/more/selfie_segmentation.tflite"), data.path("models/photos/astronaut.png")
    report = acl_jax("run", model, astronaut, "--draw", "out.png", "--json").report
    assert "(pixel - 0) / 255" in report["recipe"]
    assert [entry["label"] for entry in report["samples"][0]["classes"]] == ["selfie"]
    changed = (np.asarray(Image.open("out.png")) != np.asarray(Image.open(astronaut).convert("RGB"))).any(axis=-1)
    assert changed[80:400, 200:250].all()
    assert not changed[:200, 350:].any()
