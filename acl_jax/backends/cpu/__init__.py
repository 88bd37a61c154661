"""Which nodes have generated kernels on a CPU, a family to a file.

Each family has functions that give the form of one kind of node, or None for a case that is left to JAX.
"""

from collections.abc import Callable

from acl_jax.backends.cpu import copies, pools, products, recurrent, resize, rows, spectra
from acl_jax.backends.cpu.elementwise import elementwise_form
from acl_jax.backends.cpu.form import Form, Site
from acl_jax.backends.cpu.layers import layer_form
from acl_jax.graph.ir import Graph, Node
from acl_jax.graph.opdef import Computation
from acl_jax.quant.rounding import Rounding

__all__ = ["Form", "form_of"]

FORMS: dict[str, Callable[[Site], Form | None]] = {
    **copies.FORMS,
    **pools.FORMS,
    **products.FORMS,
    **recurrent.FORMS,
    **resize.FORMS,
    **rows.FORMS,
    **spectra.FORMS,
}


def form_of(node: Node, graph: Graph, computation: Computation, rounding: Rounding, before: Node | None) -> Form | None:
    """`before` is the node that runs just before this one."""
    site = Site(node, graph, computation, rounding)
    if not all(info.size for info in (*site.inputs, site.output)):
        return None
    if node.kind in FORMS:
        return FORMS[node.kind](site)
    if node.op.weighted:
        return layer_form(site)
    return elementwise_form(site, before) if node.op.elementwise else None
