"""For a property that waits on the network or on a process."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

T = TypeVar("T")


def cached_per_instance(work: Callable[[Any], T]) -> Callable[[Any], T]:
    """Before Python 3.12, `cached_property` has one lock for all instances: a slow one holds up the rest."""
    key = f"_{work.__name__}"

    @wraps(work)
    def remembered(instance: Any) -> T:
        if key not in vars(instance):
            vars(instance)[key] = work(instance)
        return cast(T, vars(instance)[key])

    return remembered
