"""Our table of the schema against the bindings that the FlatBuffers compiler generated from it."""

import inspect
import re
from unittest.mock import Mock

from ai_edge_litert import schema_py_generated as bindings

from acl_jax.tflite.schema import OFFSET, Slot, enum_names, table_slots
from acl_jax.tflite.schema_tables import ENUMS, TABLES


def generated_slots(table):
    """A field's generated function makes one call of a builder, `Prepend<type>Slot(position, value, default)`."""
    slots, prefix = {}, f"{table}Add"
    for name, add in vars(bindings).items():
        if name.startswith(prefix):
            add(builder := Mock(), 0)
            ((method, (position, _, default), _),) = builder.method_calls
            stored_as = method.removeprefix("Prepend").removesuffix("Slot").replace("UOffsetTRelative", OFFSET).lower()
            field = name.removeprefix(prefix)
            holds = contents(getattr(bindings, table), field) if stored_as == OFFSET and "Options" in table else None
            slots[re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower()] = Slot(position, stored_as, default, holds)
    return slots


def contents(table, field):
    if not hasattr(table, f"{field}AsNumpy"):
        return "text"
    return re.search(r"NumPy\(.*?(\w+)Flags", inspect.getsource(getattr(table, f"{field}AsNumpy")), re.I)[1].lower()


def test_enums():
    for enum in ENUMS:
        generated = {number: name for name, number in vars(getattr(bindings, enum)).items() if name[0] != "_"}
        assert enum_names(enum) == generated


def test_tables():
    for table in {*TABLES, *enum_names("BuiltinOptions").values(), *enum_names("BuiltinOptions2").values()} - {"NONE"}:
        assert table_slots(table) == generated_slots(table), table
