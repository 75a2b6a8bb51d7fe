"""Caps how many operations are under way on a site, across every stack that this machine runs.

A slot is a lock on one of a few files, so the kernel frees it however its holder ends.
"""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import filelock
import pulumi

from tenantry.components.checks import DependsOn
from tenantry.toolchain import cache

R = TypeVar("R", bound=pulumi.CustomResource)

_POLL_SECONDS = 0.03


class ConcurrencyLimit:
    def __init__(self, site_address: str, work: str, slots: int) -> None:
        key = hashlib.sha256(f"{site_address} {work}".encode()).hexdigest()[:32]
        self._folder = cache.root() / "turns" / key
        self._slots = slots
        # One resource of a stack asks at a time, so that a large stack gets no more slots than a small one.
        self._queue = asyncio.Lock()

    def declare(self, make: Callable[[DependsOn], R], after: DependsOn) -> R:
        """Declares a resource that holds a slot while Pulumi works on it. `make` takes its `depends_on`.

        The slot is taken only when nothing else holds the resource up.
        """
        if pulumi.runtime.is_dry_run():
            return make(after)

        async def take_slot(earlier: Sequence[pulumi.Resource]) -> Sequence[pulumi.Resource]:
            await asyncio.gather(*(each.urn.future() for each in earlier))
            slot = await self.acquire()
            asyncio.ensure_future(resource.id.future()).add_done_callback(lambda done: _release(slot, done))
            return earlier

        resource = make(pulumi.Output.from_input(after).apply(take_slot))
        return resource

    async def acquire(self) -> filelock.BaseFileLock:
        """Waits for a free slot, and returns its lock, held."""
        self._folder.mkdir(parents=True, exist_ok=True)
        async with self._queue:
            while True:
                for number in range(self._slots):
                    slot = filelock.FileLock(self._folder / str(number), blocking=False, thread_local=False)
                    with suppress(filelock.Timeout):
                        slot.acquire()
                        return slot
                await asyncio.sleep(_POLL_SECONDS)


def _release(slot: filelock.BaseFileLock, done: asyncio.Future[Any]) -> None:
    slot.release()
    if not done.cancelled():
        done.exception()  # the engine reports it
