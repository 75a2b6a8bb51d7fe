"""Keeps a run that is outside its tenant's windows from rebooting or replacing a node.

The state has the settings in force, so they hold whoever applied them and whatever becomes of the runner's
records. The run gets those in place of the files' disruptive ones. Its plan is then compared with the nodes
in the state, and if it would disrupt them all the same, nothing is applied.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from tenantry.automation.engine.cancellation import StoppedError
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.plan.machine_config import schematic_of
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.values import format_size
from tenantry.fleet.schema.windows import Window, may_disrupt, next_opening
from tenantry.fleet.tenant import Tenant
from tenantry.fleet.windows.holding import Held, hold
from tenantry.fleet.windows.in_force import InForce, InvalidSettingsError, with_pools, written_pool
from tenantry.sites import kind_of
from tenantry.sites.plans import PlanContext, SitePlan
from tenantry.sites.state import StoredResource

_SOFTWARE, _ROSTER, _ROLLOUT = (f"tenantry:talos:{name}" for name in ("Software", "Roster", "Rollout"))

Entries = dict[str, Mapping[str, Any]]


class WindowClosedError(StoppedError):
    """Nothing of a tenant can be applied without disrupting it."""

    def __init__(self, tenant: str, reasons: Sequence[str]) -> None:
        self.waiting = [f"everything, since {each}" for each in reasons]
        super().__init__(
            f"Nothing is applied outside a window, since {'; '.join(reasons)}. "
            f"To go ahead, run: tenantry up {tenant} --now"
        )


@dataclass(frozen=True)
class Forecast:
    """What a preview says of a tenant's windows."""

    changes: Sequence[str]
    windows: Sequence[Window]
    now: datetime

    @property
    def heading(self) -> str:
        opening = next_opening(self.windows, self.now)
        if opening and opening.start > self.now:
            return f"waits until {opening.shown(opening.start)}"
        return "needs a window, and one is open now"

    def as_json(self) -> dict[str, object]:
        opening = next_opening(self.windows, self.now)
        until = opening.start.isoformat() if opening and opening.start > self.now else None
        return {"changes": self.changes, "until": until}


class RunningCluster:
    """What a stack's state says of the nodes, and of the settings that they were given."""

    def __init__(self, resources: Sequence[StoredResource]) -> None:
        self._resources = {each.type: each for each in resources}

    @property
    def exists(self) -> bool:
        """Says whether a rollout has ever ended. Until then there is nothing to disrupt."""
        software = self._resources.get(_SOFTWARE)
        is_hosted = software is not None and software.outputs.get("is_hosted")
        return _ROLLOUT in self._resources if is_hosted else bool(self._rolled_out)

    @property
    def deferred_reboots(self) -> list[str]:
        """Names the nodes that the last run left without their change, since it would have rebooted them."""
        rollout = self._resources.get(_ROLLOUT)
        nodes = rollout.outputs.get("deferred") if rollout else None
        return [f"a reboot of {', '.join(nodes)}"] if nodes else []

    def hold(self, tenant: Tenant[SiteSettings]) -> Held:
        """Returns the tenant without its disruptive changes, or raises `WindowClosedError`."""
        try:
            held = hold(tenant, self._stored or self._inferred(tenant))
        except InvalidSettingsError:
            raise WindowClosedError(tenant.name, ["the settings in force do not fit the files"]) from None
        if findings := list(kind_of(tenant.site).check_tenant(held.tenant.at_its_largest())):
            reason = f"its site no longer allows the {findings[0].field or 'settings'} in force"
            raise WindowClosedError(tenant.name, [reason])
        return held

    def hold_for_a_restore(self, tenant: Tenant[SiteSettings]) -> Held | None:
        """Does the same where it can. A restore cannot wait, so it otherwise gets the files as they are."""
        with suppress(WindowClosedError):
            return None if self._is_upgrading else self.hold(tenant)
        return None

    def require_undisturbed_by(self, plan: SitePlan) -> None:
        """Raises `WindowClosedError` if the plan disrupts a node although its tenant was held."""
        if reasons := list(dict.fromkeys(self._disruptions(plan))):
            raise WindowClosedError(plan.cluster.tenant.name, reasons)

    def _disruptions(self, plan: SitePlan) -> Iterator[str]:
        cluster, settings = plan.cluster, plan.cluster.tenant.settings
        if self._is_upgrading:
            yield "an upgrade is unfinished"
        for machine in cluster.machines:
            if machine.name not in self._asked:
                continue
            spec = self._asked[machine.name]["spec"]
            planned = settings.talos, settings.kubernetes, schematic_of(cluster, machine).id
            if (spec["talos"], spec["kubernetes"], spec["schematic"]) != tuple(map(str, planned)):
                yield "the nodes would get other software"
            if spec["size"].get("model", "") != machine.size.model:
                yield "the nodes would get other hardware"
        # With the settings in force, `hold` has told a replacement from scaling already.
        wanted = {each.name for each in cluster.machines}
        unreachable = {each.machine.name for each in cluster.leaving if not each.is_reachable}
        coming, going = (
            [node for node in nodes if cluster.tenant.pool_of(node) not in cluster.tenant.scaled_pools]
            for nodes in (wanted - self._asked.keys(), self._asked.keys() - wanted - unreachable)
        )
        if not self._stored and coming and going:
            yield "nodes would be replaced"

    @property
    def _is_upgrading(self) -> bool:
        """Says whether an upgrade, or its revert, has begun and not ended."""
        return any(
            entry["software_revision"] != self._rolled_out[name]["software_revision"]
            for name, entry in self._asked.items()
            if name in self._rolled_out
        )

    @cached_property
    def _stored(self) -> InForce | None:
        software = self._resources.get(_SOFTWARE)
        text = software.inputs.get("in_force") if software else None
        return InForce.decode(text) if text else None

    def _inferred(self, tenant: Tenant[SiteSettings]) -> InForce:
        """Stands in for the settings of a state that was rebuilt, or last written without windows.

        They are the files', with the versions and sizes that the nodes were last given.
        """
        files = InForce.of(tenant)
        own, pools = dict(files.tenant), {name: written_pool(files.tenant, name) for name in tenant.pools}
        if tenant.is_hosted and (software := self._resources.get(_SOFTWARE)):
            own["kubernetes"] = software.outputs["kubernetes"]  # it may have no nodes
        for spec in (each["spec"] for each in self._asked.values()):
            own |= {"talos": spec["talos"], "kubernetes": spec["kubernetes"]}
            pool, size = tenant.virtual_pools.get(spec["pool"]), spec["size"]
            if pool and spec.get("boots_configured"):
                # A cloud's server has the size of its type, which no file need have asked for.
                pools[spec["pool"]] |= {"serverType": size["model"]} if pool.server_type else {}
            elif pool and size["cpu"]:
                sizes = {each: format_size(int(size[each])) for each in ("memory", "disk")}
                pools[spec["pool"]] |= {"cpu": int(size["cpu"]), **sizes}
        return files.model_copy(update={"tenant": with_pools(own, pools)})

    @cached_property
    def _rolled_out(self) -> Entries:
        """The wanted nodes of the last rollout that ended."""
        return self._wanted_in(_ROLLOUT, "nodes")

    @cached_property
    def _asked(self) -> Entries:
        """The wanted nodes of the last run that began."""
        return self._wanted_in(_ROSTER, "entries")

    def _wanted_in(self, resource_type: str, output: str) -> Entries:
        resource = self._resources.get(resource_type)
        entries = resource.outputs.get(output, {}) if resource else {}
        return {name: entry for name, entry in entries.items() if entry["wanted"]}


def windows_of(tenant: Tenant[SiteSettings]) -> Sequence[Window]:
    return tenant.fleet.runner.policy_for(tenant.name).windows


def forecast(
    tenant: Tenant[SiteSettings],
    cluster: RunningCluster,
    plan: SitePlan,
    effects: Sequence[Effect],
    now: datetime,
) -> Forecast | None:
    """Says which part of a previewed plan needs a window, if any does."""
    windows, kind = windows_of(tenant), kind_of(tenant.site)
    if not (windows and cluster.exists):
        return None
    changes = [*plan.deferrable, *cluster.deferred_reboots]
    try:
        held = cluster.hold(tenant)
        changes = [*held.waiting, *changes]
        if not may_disrupt(windows, now):
            as_held = replace(held.tenant, current_nodes=plan.cluster.tenant.current_nodes)
            snapshot = kind.observe(as_held, to_write=False)
            cluster.require_undisturbed_by(
                kind.plan(as_held, snapshot, PlanContext(defers_replacements=True))
            )
    except WindowClosedError as error:
        changes += error.waiting
    # No setting shows a reboot that a changed secret takes.
    changes = changes or [each.text for each in effects if each.reboots]
    return Forecast(changes, windows, now) if changes else None
