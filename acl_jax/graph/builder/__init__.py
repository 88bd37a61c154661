"""`GraphBuilder`. Its methods are spread over one file for each family of node kinds."""

from acl_jax.graph.builder.elementwise import ElementwiseMethods
from acl_jax.graph.builder.layers import LayerMethods
from acl_jax.graph.builder.reductions import ReductionMethods
from acl_jax.graph.builder.shapes import ShapeMethods


class GraphBuilder(LayerMethods, ElementwiseMethods, ReductionMethods, ShapeMethods):
    """Describes a network node by node. Each method checks its arguments at once, and returns the node's output.

    An operand is an earlier result, or a constant: an array, or a `Tensor` if it has a quantization or a layout. A
    result's `.info` describes it. `out_quant` is a quantized result's quantization, by default its first operand's.
    A node's kind is the name of its method, and its `name` is by default the kind and its position.

    >>> g = GraphBuilder()
    >>> x = g.input(acl.TensorInfo((1, 4, 4, 3), np.float32))
    >>> y = g.conv2d(x, np.ones((3, 3, 3, 2), np.float32), stride=2, padding="SAME", activation="relu6")
    >>> y.info.shape
    (1, 2, 2, 2)
    >>> acl.Model(g.build(y))(np.ones((1, 4, 4, 3), np.float32))[0, 0, 0].tolist()
    [6.0, 6.0]
    """
