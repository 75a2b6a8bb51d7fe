"""Caps what is under way on a site, across every stack that this machine runs.

A turn is a lock on one of a few files, so the kernel gives it back however its holder ends.
"""

import asyncio
import fcntl
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import IO, Any, TypeVar

import pulumi

from tenantry.components.checks import DependsOn
from tenantry.toolchain import cache

R = TypeVar("R", bound=pulumi.CustomResource)

_PAUSE_SECONDS = 0.03


class ConcurrencyLimit:
    def __init__(self, site_address: str, work: str, count: int) -> None:
        self._folder = (
            cache.root() / "turns" / hashlib.sha256(f"{site_address} {work}".encode()).hexdigest()[:32]
        )
        self._count = count
        # One resource of a stack asks at a time, so that a large stack gets no more turns than a small one.
        self._line = asyncio.Lock()

    def declare(self, make: Callable[[DependsOn], R], after: Sequence[pulumi.Resource]) -> R:
        """`make` takes its `depends_on`. The turn is taken only when nothing else holds the resource up."""
        if pulumi.runtime.is_dry_run():
            return make(after)

        async def take(_: Any) -> Sequence[pulumi.Resource]:
            turn = await self._next()
            asyncio.ensure_future(resource.id.future()).add_done_callback(lambda done: _give_back(turn, done))
            return after

        resource = make(pulumi.Output.all(*(each.urn for each in after)).apply(take))
        return resource

    async def _next(self) -> IO[str]:
        self._folder.mkdir(parents=True, exist_ok=True)
        async with self._line:
            for number in itertools.count():
                file = (self._folder / str(number % self._count)).open("w")
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    file.close()
                await asyncio.sleep(_PAUSE_SECONDS * (number % self._count == self._count - 1))
        return file


def _give_back(turn: IO[str], done: asyncio.Future[Any]) -> None:
    turn.close()
    if not done.cancelled():
        done.exception()  # the engine reports it
