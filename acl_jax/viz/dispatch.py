"""`show`: from an object to its figure."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from acl_jax.core.errors import ValidationError
from acl_jax.core.extras import import_extra
from acl_jax.core.tensor import Tensor
from acl_jax.core.tensor_info import TensorInfo
from acl_jax.core.window import Window
from acl_jax.model.model import Model
from acl_jax.ops.plan import Plan
from acl_jax.workflows.comparison import Comparison

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from acl_jax.viz.page import Page


def show(obj: Tensor | TensorInfo | Window | Plan | Model | Comparison, /, *args: Any, **options: Any) -> "Figure":
    """Draw `obj`, and return the matplotlib figure. A notebook displays it once; elsewhere, call its `savefig`.

    `show(tensor, border=None, region=None, at=None)`
        The last two axes of the buffer: a `Tensor`'s values, or a `TensorInfo`'s byte offsets. `border` is a
        `PaddingSize`, `region` a `ValidRegion`, and `at` indexes the axes in front.
    `show(window, *patterns, at=None)`
        The iterations, and each access pattern's footprint. The iteration numbered `at`, by default the last, is boxed.
    `show(plan, x=None, at=(0, 0))`
        The steps. Below them, for the output pixel `at` (row, column): the im2col matrix beside its pixels, with the
        values of `x` if it is given; where clamped taps land; or how a kernel is clipped.
    `show(model, at=0)`
        The graph before and after optimisation, coloured by backend. A very long one is drawn around operator `at`.
    `show(comparison)`
        The error in each layer.

    Long axes are drawn near their edges and near `at`; dots stand for the rest.

    >>> info = acl.TensorInfo((2, 3), np.float32, memory_padding=acl.PaddingSize.all(1))
    >>> acl.viz.show(info).get_suptitle()
    'float32[2, 3] in a buffer of 80 bytes'
    """
    style = import_extra("matplotlib.style", "plot")
    describe = _describer(obj)
    signature = inspect.signature(describe)
    try:
        signature.bind(obj, *args, **options)
    except TypeError as error:
        names = ", ".join(list(signature.parameters)[1:]) or "nothing else"
        raise ValidationError(f"show: {error}; with a {type(obj).__name__} it takes {names}") from None
    with style.context("default"):  # The colours and sizes are chosen for a white page.
        figure = describe(obj, *args, **options).figure()
    figure.display_in_notebook()
    return figure


def _describer(obj: object) -> Callable[..., "Page"]:
    from acl_jax.viz import buffers, comparisons, graphs, plans, windows  # They import matplotlib.

    match obj:
        case Tensor() | TensorInfo():
            return buffers.describe
        case Window():
            return windows.describe
        case Plan():
            return plans.describe
        case Model():
            return graphs.describe
        case Comparison():
            return comparisons.describe
    hint = "; wrap an array in acl.Tensor" if hasattr(obj, "shape") else ""
    raise ValidationError(
        f"show draws a Tensor, TensorInfo, Window, Plan, Model or comparison, got {type(obj).__name__}{hint}"
    )
