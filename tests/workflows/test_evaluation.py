import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import acl_jax as acl
from acl_jax.workflows.datasets import Sample
from acl_jax.workflows.inputs import Inputs
from acl_jax.workflows.streaming import BatchStream
from tests.support.classifiers import passthrough, right_answers

RNG = np.random.default_rng(0)
SCORES = RNG.integers(-2, 2, (103, 9)).astype(np.float32)  # So few values that every row has ties.
LABELS = RNG.integers(0, 9, 103)
MODEL = passthrough((1, 9))


def batches(size):
    return ((SCORES[start : start + size], LABELS[start : start + size]) for start in range(0, len(LABELS), size))


def assert_right(accuracy):
    top1, top5 = right_answers(SCORES, LABELS)
    assert (accuracy.top1, accuracy.top5, accuracy.count) == (top1 / 103, top5 / 103, 103)


@pytest.mark.parametrize("size", [1, 10, 103])
def test_ties_go_to_the_lower_index_at_any_batch_size(size):
    assert_right(acl.evaluate(MODEL, batches(size)))


def test_loose_batches():
    parts = [[jnp.asarray(SCORES[:12]), list(LABELS[:12])], (SCORES[:0], []), ((SCORES[12:],), LABELS[12:, None])]
    assert_right(acl.evaluate(MODEL, parts))


def test_an_iterator_may_reuse_its_buffers():
    def reusing(x=np.empty_like(SCORES[:1]), labels=np.empty_like(LABELS[:1])):  # noqa: B008
        for x[:], labels[:] in batches(1):
            yield x, labels

    assert_right(acl.evaluate(MODEL, reusing()))


def test_a_fixed_batch_is_filled_up():
    assert_right(acl.evaluate(passthrough((10, 9)), batches(10)))


def test_several_inputs():
    g = acl.GraphBuilder()
    model = acl.Model(g.build(g.add(g.input(MODEL.inputs[0]), g.input(MODEL.inputs[0]))))
    assert_right(acl.evaluate(model, [((SCORES + 1 - SCORES[::-1], SCORES[::-1]), LABELS)]))


def test_every_local_device_gets_a_share(monkeypatch):
    shares, call = [], acl.Model.__call__

    def spy(model, x):
        shares.append([len(shard.data) for shard in jnp.asarray(x).addressable_shards])
        return call(model, x)

    monkeypatch.setattr(acl.Model, "__call__", spy)
    acl.evaluate(MODEL, batches(103))
    devices = len(shares[0])
    assert devices == jax.local_device_count()
    assert shares == [[-(-103 // devices)] * devices]


def test_nan_is_never_right():
    assert acl.evaluate(MODEL, [(np.full((1, 9), np.nan, np.float32), [0])]).top5 == 0


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "no samples"),
        (None, "batches must yield"),
        ((SCORES, LABELS), "batch 0: it must be a pair"),
        ([(SCORES, LABELS), (SCORES, LABELS[1:])], "batch 1: it has 103 samples but 102 labels"),
        ([(SCORES, LABELS + 1)], "labels must be 0 to 8 for a model of 9 classes, got 9"),
        ([(SCORES, np.eye(9, dtype=int)[LABELS])], r"one integer class index a sample, got int64\[103, 9\]"),
        ([(SCORES, LABELS / 1)], "got float64"),
        ([(SCORES.astype(np.int8), LABELS)], "must be float32, got int8"),
    ],
)
def test_bad_batches(given, message):
    with pytest.raises(acl.ValidationError, match=message):
        acl.evaluate(MODEL, given)


def test_only_classifiers_have_an_accuracy():
    with pytest.raises(acl.ValidationError, match=r"a score for each class, but the model gives float32\[1, 1\]"):
        acl.evaluate(passthrough((1, 1)), batches(1))


def test_the_samples_in_memory_do_not_grow_with_the_count(tmp_path):
    alive, most = weakref.WeakValueDictionary(), []

    def read(path):
        alive[path] = array = np.zeros((1, 9), np.float32)
        most.append(len(alive))
        return Inputs([array])

    stream = BatchStream(tmp_path, [Sample(str(index), 0) for index in range(5000)], read, 12, lambda files: None)
    assert acl.evaluate(MODEL, stream).count == 5000
    assert max(most) <= 100 + 16 * stream.threads
