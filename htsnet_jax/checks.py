"""Checks values that come from a user's program against their type annotations."""

import functools
import inspect
import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Iterable
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar, get_args, get_origin

import numpy as np

from htsnet_jax.messages import UserError

PathArgument = str | os.PathLike[str]
PathArguments = PathArgument | Iterable[PathArgument]

P = ParamSpec("P")
R = TypeVar("R")

_NUMBERS: dict[Any, Any] = {int: numbers.Integral, float: numbers.Real}
_NAMES: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    NoneType: "None",
    "Config": "a Config (load_config makes one)",
    "Module": "an instance of a flax.linen.Module",
    "Callable": "a function",
    "Mapping": "a dict",
    "ndarray": "a NumPy array",
}
# pathlib shortens "gs://" to "gs:/". A single letter before the colon is a Windows drive.
_URL = re.compile(r"([a-z][a-z0-9+.-]+):/", re.IGNORECASE)


class Limit(NamedTuple):
    """It goes into the annotation of a setting or an argument. None is always within it."""

    wanted: str
    holds: Callable[[Any], Any]


T = TypeVar("T")
Positive = Annotated[T, Limit("above 0", lambda x: 0 < x < math.inf)]
NotNegative = Annotated[T, Limit("0 or more, and below 2**31", lambda x: 0 <= x < 2**31)]
Finite = Annotated[T, Limit("a finite number", math.isfinite)]
Sizes = Annotated[T, Limit("a list of numbers above 0", lambda sizes: min(sizes, default=0) > 0)]
Share = Annotated[T, Limit("from 0 to 1", lambda x: 0 <= x <= 1)]
PositiveShare = Annotated[T, Limit("above 0 and at most 1", lambda x: 0 < x <= 1)]


def require_type(what: str, value: Any, annotation: Any) -> None:
    kind, *limits = get_args(annotation) if get_origin(annotation) is Annotated else [annotation]
    if not _conforms(value, kind):
        raise UserError(f"{what} is {reprlib.repr(value)}; it must be {_describe(kind)}.")
    for limit in limits if value is not None else ():
        require(what, value, limit.holds(value), limit.wanted)


def require(what: str, value: Any, holds: bool, wanted: str) -> None:
    if not holds:
        raise UserError(f"{what} is {value}; it must be {wanted}.")


def refuse_url(what: str, path: PathArgument) -> None:
    """The message shows only the URL's scheme, since the rest may hold a password."""
    if match := _URL.match(os.fspath(path)):
        advice = "Mount the bucket or share as a folder, or copy the files, and give that path."
        if match[1].startswith(("rtsp", "http")):
            advice += " `htsnet watch` scores a camera's stream."
        raise UserError(
            f"{what} is a URL ({match[1]}://...), but it must be a local path. {advice}"
        )


def checked(command: Callable[P, R]) -> Callable[P, R]:
    """Makes a public function raise UserError for a wrong type or value, or a URL as a path."""
    signature = inspect.signature(command)

    @functools.wraps(command)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            if (annotation := signature.parameters[name].annotation) in (Any, signature.empty):
                continue
            options = get_args(annotation) if get_origin(annotation) is UnionType else [annotation]
            if any(get_origin(o) is Iterable for o in options) and _is_collection(value):
                bound.arguments[name] = value = list(value)  # A generator can be read only once.
            limited = get_origin(annotation) is Annotated  # These can come from the command line.
            what = (
                f"--{name.replace('_', '-')}"
                if limited
                else f"The argument {name} of {command.__name__}()"
            )
            require_type(what, value, annotation)
            if os.PathLike[str] in options:
                paths = value if isinstance(value, list) else [value]
                for path in (path for path in paths if isinstance(path, str | os.PathLike)):
                    refuse_url("An input" if name == "inputs" else f"--{name}", path)
        return command(*bound.args, **bound.kwargs)

    return call


def as_list(paths: PathArguments) -> list[PathArgument]:
    """One path or several, as a list."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _conforms(value: Any, annotation: Any) -> bool:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return any(_conforms(value, option) for option in inner)
    if origin is Iterable:
        return _is_collection(value) and all(_conforms(item, inner[0]) for item in value)
    if origin is tuple and isinstance(value, tuple):
        items = inner[:1] * len(value) if ... in inner else inner
        return len(items) == len(value) and all(map(_conforms, value, items))
    if annotation in _NUMBERS:
        return isinstance(value, _NUMBERS[annotation]) and not isinstance(value, bool)
    if annotation is bool:
        return isinstance(value, numbers.Integral | np.bool_)
    return isinstance(value, origin or annotation)


def _describe(annotation: Any) -> str:
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is UnionType:
        return " or ".join(dict.fromkeys(map(_describe, inner)))
    if origin is tuple:
        return "a tuple" if ... in inner else f"a tuple of {len(inner)} numbers"
    if origin is Iterable:
        return f"a list (each {_describe(inner[0])})"
    name = (origin or annotation).__name__
    return _NAMES.get(annotation) or _NAMES.get(name, f"a {name}")
