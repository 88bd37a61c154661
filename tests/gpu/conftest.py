import jax
import pytest

from acl_jax.codegen.gpu import hardware
from tests.support.gpu_emulator import pretend_gpu


@pytest.fixture
def card():
    if jax.default_backend() != "gpu" or hardware.why_not_here():
        pytest.skip("needs an NVIDIA GPU of compute capability 8.0 or later")


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Where the kernels run. A process uses only one of the two, as they would share compiled programs."""
    if request.param == "gpu":
        request.getfixturevalue("card")
    elif jax.default_backend() == "gpu":
        pytest.skip("the GPU runs this test")
    else:
        pretend_gpu(monkeypatch)
    return request.param
