"""Wraps each kind of callable so that one call is one span, and nothing else about it changes."""

from __future__ import annotations

import functools
import sys
import types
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
_ITERABLE_COROUTINE = 0x100
_ASYNC_GENERATOR = 0x200
_IMPLICITLY_BOUND = ("__init_subclass__", "__class_getitem__", "__new__")  # only if they are real functions


def name_of(function: Any) -> str:
    function = _innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def wrap(recipe: core.Recipe, function: F) -> F:
    target: Any = function
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(wrap(recipe, target.__func__))  # type: ignore[return-value]
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"cannot decorate {target!r}: it must be a function, a method or another callable, not a class")
    flags = _flags(target)
    if flags & _COROUTINE:
        wrapper = _coroutine(recipe, target)
    elif flags & _ITERABLE_COROUTINE:
        wrapper = types.coroutine(_generator(recipe, target))
    elif flags & _GENERATOR:
        wrapper = _generator(recipe, target)
    elif flags & _ASYNC_GENERATOR:
        wrapper = _async_generator(recipe, target)
    elif _flags(getattr(target, "__wrapped__", None), through_wrappers=True) & _COROUTINE:
        wrapper = _maybe_coroutine(recipe, target)
    elif core.Call is not None and isinstance(target, types.FunctionType) and target.__name__ not in _IMPLICITLY_BOUND:
        wrapper = _Function(recipe, target)
    else:
        wrapper = _function(recipe, target)
    if isinstance(_innermost(target), (types.FunctionType, types.BuiltinFunctionType)):
        return functools.update_wrapper(wrapper, target)  # type: ignore[return-value]
    return _Object(recipe, target, wrapper)  # type: ignore[return-value]


def _flags(function: Any, *, through_wrappers: bool = False) -> int:
    function = _innermost(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    flags: int = getattr(code, "co_flags", 0)
    if through_wrappers and isinstance(function, types.FunctionType):
        flags |= _flags(getattr(function, "__wrapped__", None), through_wrappers=True)
    return flags


def _innermost(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__func__", function)


class _Function(core.Call or object):  # type: ignore[misc]
    """The C writer's wrapper, dressed as a function for `inspect`, `pickle` and the frameworks that use them."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return types.FunctionType

    def __getattr__(self, name: str) -> Any:
        if name == "__wrapped__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce_ex__(self, protocol: object) -> str:
        return str(self.__qualname__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Object:
    """Stands in for a callable object, such as a model or an `lru_cache`, whose other methods must go on working."""

    __slots__ = ("__weakref__", "__wrapped__", "_call", "_recipe")

    def __init__(self, recipe: core.Recipe, target: Any, call: Any) -> None:
        for name, value in (("_recipe", recipe), ("__wrapped__", target), ("_call", call)):
            object.__setattr__(self, name, value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)

    def __get__(self, instance: object, owner: object = None) -> Any:
        binds = instance is not None and hasattr(type(self.__wrapped__), "__get__")
        return types.MethodType(self, instance) if binds else self

    def __reduce_ex__(self, protocol: object) -> Any:
        return getattr(self.__wrapped__, "__qualname__", None) or (wrap, (self._recipe, self.__wrapped__))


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


def _maybe_coroutine(recipe: core.Recipe, function: Any) -> Any:
    """For a plain wrapper around an `async def`: it may return the coroutine, or run it."""

    async def finish(pending: _Pending, coroutine: Any) -> Any:
        core.current.set(pending.span)
        try:
            return await coroutine
        except BaseException as error:
            core.leave(pending.span, error)
            raise
        finally:
            core.leave(pending.span, None)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        caller, span = core.current.get(), core.enter(recipe, True)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            core.leave(span, error)
            raise
        if not isinstance(result, types.CoroutineType):
            core.leave(span, None)
            return result
        core.current.set(caller)
        return finish(_Pending(span), result)

    return wrapper


class _Pending:
    """Ends the span of a coroutine that is cancelled before it starts, and so runs no `finally`."""

    def __init__(self, span: core.Span) -> None:
        self.span = span

    def __del__(self) -> None:
        if not self.span._left:
            core.leave(self.span, None)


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
