"""Runs the program under Pulumi's mocks."""

import asyncio

import pulumi
from pulumi.runtime.mocks import MockMonitor

from tenantry.components.planned_cluster import PlannedCluster
from tenantry.components.run_options import RunOptions


class _Monitor(MockMonitor):
    def RegisterResource(self, request):  # noqa: N802
        reply = super().RegisterResource(request)
        self.mocks.dependencies[_short(reply.urn)] = {*map(_short, request.dependencies)}
        return reply


def _short(urn):
    kind, _, name = urn.rpartition("::")
    return f"{kind.rpartition(':')[2]} {name}"


class Stack(pulumi.runtime.Mocks):
    def __init__(self, **stored):
        self.inputs, self.dependencies, self._stored = {}, {}, stored

    def awaited_by(self, resource):
        """Returns all that a resource waits for, also indirectly. Each is named as `Release endpoint`."""
        return {each for direct in self.dependencies[resource] for each in (direct, *self.awaited_by(direct))}

    def run(self, program, *, preview):
        asyncio.set_event_loop(asyncio.new_event_loop())
        pulumi.runtime.settings.set_root_resource(None)
        pulumi.runtime.set_mocks(self, stack="acme", preview=preview, monitor=_Monitor(self))
        pulumi.runtime.test(program)()

    def new_resource(self, args):
        kind = args.typ.rpartition(":")[2]
        self.inputs[kind] = args.inputs
        return args.name, {**args.inputs, **self._stored.get(kind, {})}

    def call(self, args):
        raise AssertionError("the program calls no provider function")


def previewed(plan, stack=None):
    """Returns the public outputs that a preview knows, and the inputs of each type of resource."""
    stack, known = stack or Stack(), {}

    async def program():
        outputs = PlannedCluster(plan, RunOptions()).stack_outputs()
        for name in ("endpoint", "nodes"):
            if await outputs[name].is_known():
                known[name] = await outputs[name].future()

    stack.run(program, preview=True)
    return known, stack.inputs
