"""Caches the result of a method that waits on the network or on a process."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

T = TypeVar("T")


def cached_per_instance(method: Callable[[Any], T]) -> Callable[[Any], T]:
    """Makes a method without arguments run once for each instance.

    Before Python 3.12, `functools.cached_property` has one lock for all instances, so a slow call on one of
    them would hold up the others.
    """
    key = f"_{method.__name__}"

    @wraps(method)
    def cached(instance: Any) -> T:
        if key not in vars(instance):
            vars(instance)[key] = method(instance)
        return cast(T, vars(instance)[key])

    return cached
