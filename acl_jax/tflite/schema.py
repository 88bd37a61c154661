"""Names and fields of the schema, found by looking through its generated bindings."""

import re
from functools import cache
from importlib import import_module
from typing import Any

import tflite


@cache
def enum_names(enum: str) -> dict[int, str]:
    """{number: name} for one of the schema's enums."""
    return {value: name for name, value in vars(getattr(tflite, enum)).items() if not name.startswith("_")}


def table_module(table: str) -> Any:
    """The generated module with a table's reader class and its builder functions."""
    return import_module(f"tflite.{table}")


@cache
def table_fields(table: str) -> dict[str, str]:
    """{the schema's name: the bindings' name} for each field of a table."""
    prefix = f"{table}Add"
    accessors = [name.removeprefix(prefix) for name in vars(table_module(table)) if name.startswith(prefix)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", accessor).lower(): accessor for accessor in accessors}


@cache
def enum_numbers(enum: str) -> dict[str, int]:
    """{name: number} for one of the schema's enums."""
    return {name: number for number, name in enum_names(enum).items()}
