"""Settings for both the tests and the doctests."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings

import acl_jax as acl

# For the sharding tests. The count is fixed once JAX starts, so it is set for all.
jax.config.update("jax_num_cpu_devices", 4)

# Every example compiles a program, so examples are few, the same on each run, and not shrunk.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(acl=acl, jax=jax, jnp=jnp, np=np)


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs an NVIDIA GPU")
