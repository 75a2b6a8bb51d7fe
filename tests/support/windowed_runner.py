"""A fake runner whose state has what windows rely on. What is held back is decided by the product's code."""

from dataclasses import asdict, dataclass, field

from tenantry.automation.engine.windows import RunningCluster, windows_of
from tenantry.fleet.plan.machine_config import schematic_of
from tenantry.fleet.windows.in_force import InForce
from tenantry.sites.state import StoredResource
from tests.support.fake_site import FakeRunner


class WindowedState:
    """Holds one stack's Software, Roster and Rollout."""

    def __init__(self):
        self.in_force, self.asked, self.rolled_out = "", {}, {}

    @property
    def resources(self):
        properties = {
            "Software": ({"in_force": self.in_force}, {}),
            "Roster": ({}, {"entries": self.asked}),
            "Rollout": ({}, {"nodes": self.rolled_out}),
        }
        return tuple(
            StoredResource(name, f"tenantry:talos:{name}", True, inputs=inputs, outputs=outputs)
            for name, (inputs, outputs) in properties.items()
        )

    @property
    def talos(self):
        """The version of each node that has joined."""
        return {name: entry["spec"]["talos"] for name, entry in self.rolled_out.items()}

    def ask_for(self, cluster):
        self.asked = {each.name: self._entry(cluster, each) for each in cluster.machines}

    def _entry(self, cluster, machine):
        settings, before = cluster.tenant.settings, self.asked.get(machine.name)
        software = {
            "talos": str(settings.talos),
            "kubernetes": str(settings.kubernetes),
            "schematic": schematic_of(cluster, machine).id,
        }
        revision = (
            before["software_revision"] + (not software.items() <= before["spec"].items()) if before else 0
        )
        spec = {**software, "pool": machine.pool, "size": asdict(machine.size)}
        return {"spec": spec, "wanted": True, "software_revision": revision}


@dataclass(frozen=True)
class WindowedRunner(FakeRunner):
    states: dict = field(kw_only=True)

    def up(self, tenant, recorder, **options):
        state, site = self.states.setdefault(tenant.name, WindowedState()), self.world.sites[tenant.spec.site]
        tenant = self.with_current_nodes(tenant)
        cluster, in_force = RunningCluster(state.resources), windows_of(tenant) and InForce.of(tenant)
        if not self.may_disrupt and cluster.exists:
            held = cluster.hold(tenant)
            tenant, in_force, recorder.deferred = held.tenant, held.in_force, list(held.waiting)
            cluster.require_undisturbed_by(site.plan(tenant))
        state.in_force = in_force.encode() if in_force else ""
        state.ask_for(site.plan(tenant).cluster)
        stack = super().up(tenant, recorder, **options)
        state.rolled_out = state.asked
        return stack


def use_windows(sim):
    """Gives a simulation this runner, and `states`, which has each tenant's `WindowedState`."""
    sim.states, fake = {}, sim.make_runner

    def make_runner(fleet):
        return WindowedRunner(fleet, fake(fleet).backend, None, {}, world=sim.world, states=sim.states)

    sim.make_runner = make_runner
