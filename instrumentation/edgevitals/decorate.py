"""Wraps each kind of callable so that one call is one span, and nothing else about it changes."""

from __future__ import annotations

import functools
import sys
from time import monotonic_ns

from edgevitals.ring import layout
from edgevitals.ring.writer import core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, AsyncGenerator, Callable, Generator, TypeVar

    F = TypeVar("F", bound=Callable[..., Any])

# inspect.CO_*; importing `inspect` would cost the host more than all the rest of this package.
_GENERATOR = 0x20
_COROUTINE = 0x80
_ASYNC_GENERATOR = 0x200


def name_of(function: Any) -> str:
    function = _innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def wrap(recipe: core.Recipe, function: F) -> F:
    target: Any = function
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(wrap(recipe, target.__func__))  # type: ignore[return-value]
    if not callable(target):
        raise TypeError(f"cannot decorate {type(target).__name__}: it is not callable")
    inner = _innermost(target)
    code = getattr(inner, "__code__", None) or getattr(type(inner).__call__, "__code__", None)
    flags = getattr(code, "co_flags", 0)
    if flags & _COROUTINE:
        wrapper = _coroutine(recipe, target)
    elif flags & _GENERATOR:
        wrapper = _generator(recipe, target)
    elif flags & _ASYNC_GENERATOR:
        wrapper = _async_generator(recipe, target)
    elif core.Call is not None and isinstance(target, type(wrap)):
        wrapper = _Function(recipe, target)
    else:
        wrapper = _function(recipe, target)
    return functools.update_wrapper(wrapper, target)  # type: ignore[return-value]


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__func__", function)


class _Function(core.Call or object):  # type: ignore[misc]
    """The C writer's wrapper, dressed as a function for `inspect`, `pickle` and the frameworks that use them."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(wrap)

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__qualname__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def _function(recipe: core.Recipe, function: Any) -> Any:
    enter, leave = core.enter, core.leave

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = enter(recipe)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            leave(span, error)
            raise
        leave(span, None)
        return result

    return wrapper


def _coroutine(recipe: core.Recipe, function: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = core.enter(recipe, True)
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            core.leave(span, error)
            raise
        core.leave(span, None)
        return result

    return wrapper


class _Stream:
    """The span of a generator: current while the generator runs, and never in its consumer."""

    def __init__(self, recipe: core.Recipe) -> None:
        self._consumer = core.current.get()
        self._span = core.enter(recipe, True)

    def __enter__(self) -> _Stream:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        core.leave(self._span, error)
        core.current.set(self._consumer)

    def suspend(self) -> None:
        self._inside = core.current.get()
        core.current.set(self._consumer)
        self._suspended_at = self._mark(layout.YIELD)

    def resume(self) -> None:
        self._consumer = core.current.get()
        core.current.set(self._inside)
        now = self._mark(layout.RESUME)
        if self._span._frame is not None:
            self._span._suspended_ns += now - self._suspended_at

    def _mark(self, kind: int) -> int:
        span, now = self._span, monotonic_ns()
        if not span._ended:
            frame = span._frame or span
            stage_id = 0 if span is frame or span._owns_frame else span._id
            core.put(layout.tag(kind) | frame._tag & layout.PIPELINE_MASK, frame._id, stage_id, 0, 0, now, 0)
        return now


def _generator(recipe: core.Recipe, function: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with _Stream(recipe) as stream:
            generator = function(*args, **kwargs)
            step, sent = generator.send, None
            while True:
                try:
                    box = [step(sent)]  # popped below, so that we do not keep the item alive
                except StopIteration as stop:
                    return stop.value
                stream.suspend()
                try:
                    step, sent = generator.send, (yield box.pop())
                except BaseException as thrown:  # GeneratorExit too: the generator's reply to it becomes ours
                    step, sent = generator.throw, thrown
                stream.resume()

    return wrapper


def _async_generator(recipe: core.Recipe, function: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with _Stream(recipe) as stream:
            generator = function(*args, **kwargs)
            pending = _first_step(generator)
            while True:
                try:
                    box = [await pending]
                except StopAsyncIteration:
                    return
                stream.suspend()
                try:
                    pending = generator.asend((yield box.pop()))
                except BaseException as thrown:
                    pending = generator.athrow(thrown)
                stream.resume()

    return wrapper


def _first_step(generator: Any) -> Any:
    """Hide the inner generator from the event loop, which at shutdown would close it while its wrapper does too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
