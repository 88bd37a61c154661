"""What `accelerate` does with each convolution of a function."""

from dataclasses import dataclass

from jax import lax
from jax.extend.core import Jaxpr

from acl_jax.codegen.host import host_target
from acl_jax.core.primitives import convolution_p
from acl_jax.core.reroute import equations, types_of
from acl_jax.ops.lax_call import LaxCall
from acl_jax.ops.routes import OnFastest, Route, choose_route


@dataclass(frozen=True)
class Choice:
    """One convolution. `reason` says why it was left to `lax`, if `method` is "xla"."""

    convolution: str
    method: str
    reason: str | None

    def __str__(self) -> str:
        return f"{self.convolution}: {f'left to lax, as {self.reason}' if self.reason else self.method}"


class Explanation(tuple[Choice, ...]):
    """The choices in running order. It prints one a line."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "no convolutions"


def explain(jaxpr: Jaxpr, platform: str) -> Explanation:
    choices = []
    for eqn in equations(jaxpr):
        if eqn.primitive not in (lax.conv_general_dilated_p, convolution_p):
            continue
        lhs, rhs, out = types_of(eqn)
        if eqn.primitive is convolution_p and not isinstance(eqn.params["lowering"], OnFastest):
            route = Route("xla", reason="its layer asks for that method")
        else:
            route = choose_route(LaxCall.of(lhs, rhs, out, eqn.params), host_target(platform))
        names = [f"{aval.dtype}{list(aval.shape)}" for aval in (lhs, rhs, out)]
        choices.append(Choice("{} * {} -> {}".format(*names), route.method, route.reason))
    return Explanation(choices)
