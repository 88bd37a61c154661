import jax
import pytest

from acl_jax.kernels.mosaic import hardware
from tests.support.gpu_emulator import pretend_hopper


@pytest.fixture
def hopper():
    if jax.default_backend() != "gpu" or hardware.why_not_here():
        pytest.skip("needs an NVIDIA Hopper GPU")


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Where the kernels run. A process uses only one of the two, as they would share compiled programs."""
    if request.param == "gpu":
        request.getfixturevalue("hopper")
        monkeypatch.setattr(hardware, "is_proven", lambda: True)
    elif jax.default_backend() == "gpu":
        pytest.skip("the GPU runs this test")
    else:
        pretend_hopper(monkeypatch)
    return request.param
