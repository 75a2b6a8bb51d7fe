"""Checks that run between resources, on every `up` and never in a preview.

They are not resources, because a resource that has not changed is not run again.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import pulumi

from tenantry.clients.waiting import Progress
from tenantry.fleet.errors import TenantryError

DependsOn = pulumi.Input[Sequence[pulumi.Resource]]


def checked(
    resources: Sequence[pulumi.CustomResource], check: Callable[..., None], *arguments: Any
) -> DependsOn:
    """Returns the resources, for `depends_on`, once they exist and the check has passed."""
    if pulumi.runtime.is_dry_run():
        return resources

    async def run(values: list[Any]) -> Sequence[pulumi.Resource]:
        try:
            await asyncio.to_thread(check, *values[0])
        except TenantryError as error:
            raise pulumi.RunError(str(error)) from None
        return resources

    return pulumi.Output.all(list(arguments), [resource.id for resource in resources]).apply(run)


def progress_of(resource: pulumi.Resource) -> Progress:
    """Returns a way for a check, which runs in a thread, to report on the resource."""
    loop = asyncio.get_event_loop()

    def report(message: str) -> None:
        loop.call_soon_threadsafe(lambda: pulumi.log.info(message, resource, ephemeral=True))

    return report
