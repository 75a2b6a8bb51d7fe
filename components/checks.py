"""Checks that run between resources, on every `up` and never in a preview.

They are not resources, because a resource that has not changed is not run again.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pulumi

from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError

DependsOn = pulumi.Input[Sequence[pulumi.Resource]]

_ARE_SKIPPED = ContextVar("checks are skipped", default=False)


@contextmanager
def skipped() -> Iterator[None]:
    """Leaves the checks out of what the block declares, for a run that only records what exists."""
    token = _ARE_SKIPPED.set(True)
    try:
        yield
    finally:
        _ARE_SKIPPED.reset(token)


def are_due() -> bool:
    return not (pulumi.runtime.is_dry_run() or _ARE_SKIPPED.get())


def checked(
    resources: Sequence[pulumi.CustomResource], check: Callable[..., None], *arguments: Any
) -> DependsOn:
    """Returns the resources, for `depends_on`, once they exist and the check has passed."""
    if not are_due():
        return resources

    async def run(values: list[Any]) -> Sequence[pulumi.Resource]:
        try:
            await asyncio.to_thread(check, *values[0])
        except TenantryError as error:
            raise pulumi.RunError(str(error)) from None
        return resources

    return pulumi.Output.all(list(arguments), [resource.id for resource in resources]).apply(run)


def joined(*groups: DependsOn) -> DependsOn:
    """Returns what waits for all of the groups."""
    return pulumi.Output.all(*groups).apply(lambda resolved: [each for group in resolved for each in group])


def progress_of(resource: pulumi.Resource) -> Progress:
    """Returns a way for a check, which runs in a thread, to report on the resource."""
    loop = asyncio.get_event_loop()

    def report(message: str) -> None:
        if message.startswith(WARNING):
            loop.call_soon_threadsafe(pulumi.log.warn, message.removeprefix(WARNING), resource)
        else:
            loop.call_soon_threadsafe(lambda: pulumi.log.info(message, resource, ephemeral=True))

    return report
