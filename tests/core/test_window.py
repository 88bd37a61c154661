import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import acl_jax as acl
from acl_jax import PaddingSize, TensorInfo
from acl_jax.window import (
    Horizontal,
    Rectangle,
    Static,
    ValidRegion,
    Vertical,
    Window,
    calculate_max_window,
    update_window_and_padding,
)
from tests.support import golden


def max_window(facts):
    info = TensorInfo(facts["shape"][::-1], np.uint8)
    return calculate_max_window(info, facts["steps"], facts["skip_border"], PaddingSize(**facts["border"]))


def test_max_windows_are_acls():
    for facts, expected, _ in golden.facts("max_window"):
        assert max_window(facts) == Window(*expected["window"]), facts


def test_splits_are_acls():
    for facts, expected, _ in golden.facts("split_window"):
        window, total = Window(*facts["window"]), facts["total"]
        parts = [window.split(facts["dimension"], index, total) for index in range(total)]
        assert parts == [Window(*part) for part in expected["parts"]], facts


def test_updates_are_acls_except_where_it_borrows_padding():
    for facts, expected, flag in golden.facts("access_window"):
        padding, dtype = PaddingSize(**facts["padding"]), golden.DTYPES[facts["dtype"]]
        info = TensorInfo(facts["shape"][::-1], dtype, memory_padding=padding, resizable=facts["resizable"])
        kind = {"horizontal": Horizontal, "rectangle": Rectangle, "static": Static}[facts["kind"]]
        pattern = kind(info, **facts["access"])
        assert max_window(facts) == Window(*expected["window_before"])
        window, (updated,), changed = update_window_and_padding(max_window(facts), pattern)
        golden.assert_laid_out_as(updated, expected)
        assert updated.memory_padding.covers(pattern.needed_padding(window))
        if flag:
            assert changed
            assert set(window.positions()) < set(Window(*expected["window"]).positions())
        else:
            assert (window, changed) == (Window(*expected["window"]), expected["window_changed"]), facts


@given(start=st.integers(-3, 3), length=st.integers(0, 20), step=st.integers(1, 4), total=st.integers(1, 7))
def test_the_parts_of_a_split_visit_each_position_once(start, length, step, total):
    window = Window((0, 4, 2), (start, start + length, step))
    parts = [window.split(1, index, total) for index in range(total)]
    assert [position for part in parts for position in part.positions()] == list(window.positions())
    assert max(part[1].iterations for part in parts) - min(part[1].iterations for part in parts) <= 1
    assert window.is_valid == (length % step == 0)


def test_only_whole_dimensions_collapse():
    full = Window((0, 8, 4), (0, 5, 1), (0, 3, 1), (0, 2, 1))
    assert full.collapse(full, 1) == Window((0, 8, 4), (0, 30, 1))
    assert full.collapse(full, 1, 3) == Window((0, 8, 4), (0, 15, 1), (0, 1, 1), (0, 2, 1))
    part = full.split(3, 0, 2)
    assert part.collapse_if_possible(full, 1) == part
    with pytest.raises(acl.ValidationError, match="cannot collapse dimension 3"):
        part.collapse(full, 1)


def test_resizable_tensors_are_padded_for_the_shrunken_window():
    free, fixed = TensorInfo((6, 10), np.uint8), TensorInfo((6, 10), np.uint8, resizable=False)
    patterns = Horizontal(free, -1, 6), Vertical(fixed, -1, 3), Horizontal(fixed, 0, 4), Static(None, 0, 0, 99, 99)
    window, infos, changed = update_window_and_padding(calculate_max_window(free, (4,)), *patterns)
    assert (window, changed) == (Window((0, 8, 4), (1, 5, 1)), True)
    assert infos == (free.extend_padding(PaddingSize(left=1)), fixed, fixed, None)


def test_an_undefined_border_shrinks_the_valid_region():
    info, border = TensorInfo((3, 6, 10), np.uint8), PaddingSize.all(1)
    writes, whole = Horizontal(info, 0, 8), ValidRegion.of(info)
    assert writes.valid_region(calculate_max_window(info, (8,)), whole) == whole
    once = writes.valid_region(calculate_max_window(whole, (8,), True, border), whole, border)
    twice = writes.valid_region(calculate_max_window(once, (8,), True, border), once, border)
    assert (once, twice) == (ValidRegion((1, 1, 0), (8, 4, 3)), ValidRegion((2, 2, 0), (6, 2, 3)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Window((4, 0, 1)), r"end >= start.*got \(4, 0, 1\)"),
        (lambda: Window().split(0, 2, 2), "index must be below total=2"),
        (lambda: Window().split(6, 0, 2), r"dimension must be in 0\.\.5"),
        (
            lambda: calculate_max_window(TensorInfo((4,), np.uint8), (0,)),
            "each of steps must be an integer of at least",
        ),
        (lambda: Horizontal(None, 0, 4, scale_x=0), "scale_x must be a positive number"),
        (lambda: update_window_and_padding(Window(), None), "a pattern must be"),
    ],
)
def test_a_refusal_names_its_cause(make, message):
    with pytest.raises(acl.ValidationError, match=message):
        make()
