"""Models from JAX functions."""

from collections.abc import Callable

from acl_jax.core.errors import require
from acl_jax.jaxpr.importer import to_graph
from acl_jax.model.model import Model


def from_jax(fn: Callable[..., object], *example_inputs: object) -> Model:
    """A float32 `Model` of a JAX function, such as a Flax or Equinox network, with a copy of the weights that it uses.

    Only the shapes and types of the examples count. If each has a first axis of length 1, the model takes any batch.
    Batch norms and biases join their layers, and activations, pools, resizes and softmax become single nodes.
    Primitives that have no node raise one `UnsupportedError`, which gives their lines in your code.

    >>> w = np.ones((3, 2), np.float32)
    >>> model = acl.from_jax(lambda x: jax.nn.softmax(x @ w + 1), np.zeros((1, 3), np.float32))
    >>> [node.kind for node in model.graph.nodes]
    ['fully_connected', 'softmax']
    >>> model(np.ones((2, 3), np.float32)).tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    require(callable(fn), f"fn must be a function, got {type(fn).__name__}")
    return Model(to_graph(fn, example_inputs))
