"""Packages that only some features need."""

import importlib
from types import ModuleType


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that the `extra` of pyproject.toml installs, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        message = f'{error.name} is not installed; in your clone of acl_jax, run: pip install ".[{extra}]"'
        raise ModuleNotFoundError(message, name=error.name) from None
