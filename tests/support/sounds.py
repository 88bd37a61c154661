"""Sounds, and models that show what they were given."""

import numpy as np

import acl_jax as acl

SECOND = 16_000


def chirp(samples):
    return 0.9 * np.sin(np.arange(samples) ** 2 / 30_000)


def copier(shape, dtype=np.float32, quant=None):
    g = acl.GraphBuilder()
    return acl.Model(g.build(g.reshape(g.input(acl.TensorInfo(shape, dtype, quant=quant)), (1, 1, -1))))


def running_sum(shape, then=lambda g, total: g.reshape(total, (1, 1, -1))):
    """A stateful model, whose output is made of the sum of its inputs so far."""
    g = acl.GraphBuilder()
    x, before = g.input(acl.TensorInfo(shape, np.float32)), g.variable(np.zeros(shape, np.float32), name="total")
    total = g.add(before, x)
    g.assign(before, total)
    return acl.Model(g.build(then(g, total)))
