"""Real models, photos and ACL's recorded results, which live outside the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("ACL_JAX_DATA", Path(__file__).parents[3] / "shared"))
MISSING = f"there is no {ROOT}; set ACL_JAX_DATA to a folder that has models/ and acl-golden/"


def _absent(relative):
    """Whether to skip. Where the data is required, a missing file fails the test that opens it."""
    return not (ROOT / relative).exists() and not os.environ.get("ACL_JAX_REQUIRE_DATA")


def path(relative):
    """A file or folder of the outside data; skips the test if it is absent."""
    if _absent(relative):
        pytest.skip(MISSING)
    return ROOT / relative


def files(folder, pattern):
    """Parameters for `pytest.mark.parametrize`: the matching files, or one skipped case if the folder is absent."""
    if _absent(folder):
        return [pytest.param(None, marks=pytest.mark.skip(reason=MISSING))]
    found = sorted((ROOT / folder).glob(pattern))
    assert found, f"no {pattern} in {ROOT / folder}"
    return [pytest.param(file, id=file.stem) for file in found]
