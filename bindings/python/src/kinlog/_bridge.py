"""Turns what the generated module returns and raises into this package's own types."""

import dataclasses
import enum
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, NoReturn, Protocol, Self, TypeVar

from . import _values, changes, errors, events
from ._ffi import kinlog_ffi as ffi

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Raw = TypeVar("Raw")


@contextmanager
def own_errors() -> Iterator[None]:
    """Raises our exception in place of the generated one of the same name."""
    try:
        yield
    except ffi.KinlogError as error:
        raise getattr(errors, f"{type(error).__name__}Error")(str(error)) from None
    except ffi.InternalError as error:
        raise errors.UnexpectedError(str(error)) from None


async def call(pending: Awaitable[T]) -> T:
    with own_errors():
        return await pending


def strings(items: Iterable[str]) -> list[str]:
    """Takes a lone string as one item, and not as its letters."""
    return [items] if isinstance(items, str) else list(items)


def lower_role(role: _values.Role) -> ffi.Role:
    return ffi.Role[_values.Role(role).name]


def lower_event_type(kind: type[events.Event]) -> ffi.EventType:
    try:
        return ffi.EventType[re.sub(r"(?<!^)(?=[A-Z])", "_", kind.__name__).upper()]
    except (AttributeError, KeyError):
        message = f"{kind!r} is no kind of event: give a class such as kinlog.events.NewMessage"
        raise errors.InvalidArgumentError(message) from None


def lift(kind: type[T], raw: object, **given: object) -> T:
    """Fills one of our dataclasses from the generated fields of the same names."""
    dataclass: Any = kind
    names = (field.name for field in dataclasses.fields(dataclass) if field.name not in given)
    return kind(**given, **{name: _lift_field(getattr(raw, name)) for name in names})


def lift_all(kind: type[T], raws: Iterable[object]) -> list[T]:
    return [lift(kind, raw) for raw in raws]


def lift_event(raw: ffi.Event) -> events.Event:
    name = type(raw.kind).__name__.removeprefix("UniffiEnumVariantEventKind")
    kind: type[events.Event] = getattr(events, name)
    return lift(kind, raw.kind, cursor=raw.cursor, group=raw.group)


def lift_change(raw: ffi.Change) -> changes.Change:
    name = type(raw).__name__.removeprefix("UniffiEnumVariantChange")
    kind: type[changes.Change] = getattr(changes, name)
    return lift(kind, raw)


def _lift_field(raw: object) -> object:
    if isinstance(raw, list):
        return tuple(map(_lift_field, raw))
    if type(raw).__module__ != ffi.__name__:
        return raw
    kind = getattr(_values, type(raw).__name__)
    return kind[raw.name] if isinstance(raw, enum.Enum) else lift(kind, raw)


class Handle(Generic[Raw]):
    """Wraps a generated object. That holds a pointer, so a copy of it would be freed twice."""

    _raw: Raw

    def __init__(self) -> None:
        raise TypeError(f"{type(self).__name__} has no constructor: see its documentation")

    @classmethod
    def _wrap(cls, raw: Raw) -> Self:
        handle = cls.__new__(cls)
        handle._raw = raw
        return handle

    @classmethod
    def _unwrap(cls, handle: Self) -> Raw:
        if not isinstance(handle, cls):
            raise TypeError(f"expected a kinlog.{cls.__name__}, not {type(handle).__name__}")
        return handle._raw

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot pickle {type(self).__name__}: it belongs to this process")


class RawStream(Protocol[T_co]):
    async def ffi_wait(self) -> bool: ...

    def ffi_take(self) -> T_co | None: ...


class Stream(AsyncIterator[T]):
    """An iterator that loses nothing when a wait is cancelled. A generator would end instead."""

    def __init__(self, raw: RawStream[Raw], unpack: Callable[[Raw], Iterable[T]]) -> None:
        self._raw: RawStream[Any] = raw
        self._unpack: Callable[[Any], Iterable[T]] = unpack
        self._ready: Iterator[T] = iter(())

    async def __anext__(self) -> T:
        while True:
            for item in self._ready:
                return item
            if (raw := self._raw.ffi_take()) is not None:
                self._ready = iter(self._unpack(raw))
            elif not await call(self._raw.ffi_wait()):
                raise StopAsyncIteration
