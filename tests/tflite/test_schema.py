"""Our table of the schema against the bindings that the FlatBuffers compiler generated from it."""

import re
from importlib import import_module
from unittest.mock import Mock

import tflite

from acl_jax.tflite.schema import OFFSET, Slot, enum_names, table_slots
from acl_jax.tflite.schema_tables import ENUMS, TABLES


def generated_slots(table):
    """A field's generated function makes one call of a builder, `Prepend<type>Slot(position, value, default)`."""
    slots, prefix = {}, f"{table}Add"
    for name, add in vars(import_module(f"tflite.{table}")).items():
        if name.startswith(prefix):
            add(builder := Mock(), 0)
            ((method, (position, _, default), _),) = builder.method_calls
            stored_as = method.removeprefix("Prepend").removesuffix("Slot").replace("UOffsetTRelative", OFFSET).lower()
            slots[re.sub(r"(?<!^)(?=[A-Z])", "_", name.removeprefix(prefix)).lower()] = Slot(
                position, stored_as, default
            )
    return slots


def test_enums():
    for enum in ENUMS:
        generated = {number: name for name, number in vars(getattr(tflite, enum)).items() if name[0] != "_"}
        assert enum_names(enum) == generated


def test_tables():
    for table in {*TABLES, *enum_names("BuiltinOptions").values()} - {"NONE"}:
        assert table_slots(table) == generated_slots(table), table
