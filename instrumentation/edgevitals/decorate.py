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
    Begin = Callable[[], core.Span]

# inspect.CO_*; importing `inspect` would cost the host more than all the rest of this package.
_GENERATOR = 0x20
_COROUTINE = 0x80
_ITERABLE_COROUTINE = 0x100
_ASYNC_GENERATOR = 0x200
_DEFERRED = _GENERATOR | _COROUTINE | _ASYNC_GENERATOR
_IMPLICITLY_BOUND = ("__init_subclass__", "__class_getitem__", "__new__")  # only if they are real functions
_SPECIAL = (
    "__bool__", "__contains__", "__delitem__", "__enter__", "__exit__", "__getitem__", "__iter__", "__len__",
    "__next__", "__repr__", "__setitem__", "__str__",
)  # fmt: skip


def name_of(function: Any) -> str:
    function = _innermost(function)
    return str(getattr(function, "__name__", type(function).__name__))


def wrap(recipe: core.Recipe, function: F) -> F:
    target: Any = function
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(wrap(recipe, target.__func__))  # type: ignore[return-value]
    if not callable(target) or isinstance(target, type):
        raise TypeError(f"cannot decorate {target!r}: it must be a function, a method or another callable, not a class")
    flags, begin = _flags(target), functools.partial(core.enter, recipe, True)
    if flags & _COROUTINE:
        wrapper = _coroutine(begin, target)
    elif flags & _ITERABLE_COROUTINE:
        wrapper = types.coroutine(_generator(begin, target))
    elif flags & _GENERATOR:
        wrapper = _generator(begin, target)
    elif flags & _ASYNC_GENERATOR:
        wrapper = _async_generator(begin, target)
    elif _flags(getattr(target, "__wrapped__", None), through_wrappers=True) & _DEFERRED:
        wrapper = _maybe_deferred(recipe, target)
    elif core.Call is not None and isinstance(target, types.FunctionType) and target.__name__ not in _IMPLICITLY_BOUND:
        wrapper = _Function(recipe, target)
    else:
        wrapper = _function(recipe, target)
    if isinstance(_innermost(target), (types.FunctionType, types.BuiltinFunctionType)):
        return functools.update_wrapper(wrapper, target)  # type: ignore[return-value]
    return _object_type(type(target))(recipe, target, wrapper)  # type: ignore[return-value]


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

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)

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


def _object_type(kind: type) -> type[_Object]:
    """Python looks special methods up on the type, past `__getattr__`."""

    def forward(name: str) -> Any:
        return lambda self, *args: getattr(self.__wrapped__, name)(*args)

    methods = {name: forward(name) for name in _SPECIAL if any(name in vars(base) for base in kind.__mro__)}
    return type(kind.__name__, (_Object,), {"__slots__": (), **methods})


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


def _coroutine(begin: Begin, function: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        span = begin()
        try:
            result = await function(*args, **kwargs)
        except BaseException as error:
            core.leave(span, error)
            raise
        core.leave(span, None)
        return result

    return wrapper


def _maybe_deferred(recipe: core.Recipe, function: Any) -> Any:
    """For a plain wrapper around a coroutine or generator function: it may return what that gives, or run it."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        caller, span = core.current.get(), core.enter(recipe, True)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            core.leave(span, error)
            raise
        drive = _DRIVERS.get(type(result))
        if drive is None or (drive is _generator and not _is_plain_and_unstarted(result)):
            core.leave(span, None)
            return result
        core.current.set(caller)
        return drive(_Pending(span).resume, lambda: result)()

    return wrapper


def _is_plain_and_unstarted(generator: Any) -> bool:
    """A new generator cannot stand in for one that was primed, or that is to be awaited."""
    frame = generator.gi_frame
    if frame is None or generator.gi_running or generator.gi_code.co_flags & _ITERABLE_COROUTINE:
        return False
    return not getattr(generator, "gi_suspended", frame.f_lasti >= 0)  # the attribute came in Python 3.11


class _Pending:
    """Ends the span of a coroutine or generator that is dropped before it starts, and so runs no `finally`."""

    def __init__(self, span: core.Span) -> None:
        self.span = span

    def resume(self) -> core.Span:
        core.current.set(self.span)
        return self.span

    def __del__(self) -> None:
        if not self.span._left:
            core.leave(self.span, None)


class _Stream:
    """The span of a generator: current while the generator runs, and never in its consumer."""

    def __init__(self, begin: Begin) -> None:
        self._consumer = core.current.get()
        self._span = begin()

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


def _generator(begin: Begin, function: Any) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with _Stream(begin) as stream:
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


def _async_generator(begin: Begin, function: Any) -> Any:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with _Stream(begin) as stream:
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


_DRIVERS: dict[type, Callable[[Begin, Any], Any]] = {
    types.CoroutineType: _coroutine,
    types.GeneratorType: _generator,
    types.AsyncGeneratorType: _async_generator,
}
