"""The typed classes are filled by name, so they must match the generated ones."""

import dataclasses
import enum
import inspect

from kinlog._ffi import kinlog_ffi as ffi

import kinlog
from kinlog import _values, changes, errors, events
from kinlog._bridge import lower_event_type


def generated_fields(kind: type) -> set[str]:
    return set(inspect.signature(kind).parameters)


def own_fields(kind: type) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}


def variants(union: str) -> dict[str, set[str]]:
    prefix = f"UniffiEnumVariant{union}"
    kinds = getattr(ffi, union).__subclasses__()
    return {kind.__name__.removeprefix(prefix): generated_fields(kind) for kind in kinds}


def test_values_have_the_generated_fields() -> None:
    kinds = [
        it
        for _, it in inspect.getmembers(_values, inspect.isclass)
        if it.__module__ == _values.__name__
    ]
    assert kinlog.Message in kinds
    for kind in kinds:
        assert kind.__name__ in kinlog.__all__
        generated = getattr(ffi, kind.__name__)
        if issubclass(kind, enum.Enum):
            assert set(kind.__members__) == set(generated.__members__)
        else:
            assert own_fields(kind) == generated_fields(generated)


def test_every_kind_of_event_and_change_has_its_class() -> None:
    kinds = [getattr(events, name) for name in events.__all__ if name != "Event"]
    assert {it.__name__: own_fields(it) - {"cursor", "group"} for it in kinds} == variants(
        "EventKind"
    )
    assert set(map(lower_event_type, kinds)) == set(ffi.EventType)
    kinds = [getattr(changes, name) for name in changes.__all__ if name != "Change"]
    assert {it.__name__: own_fields(it) for it in kinds} == variants("Change")


def test_every_error_has_its_class() -> None:
    generated = {f"{kind.__name__}Error" for kind in ffi.KinlogError.__subclasses__()}
    assert {kind.__name__ for kind in errors.KinlogError.__subclasses__()} == generated
