"""Runs the real Software, Roster and Rollout on a FakeCluster, in the order in which Pulumi does.

Pulumi stores a resource when its operation succeeds, and nothing of one that fails or is killed. It makes
new machines before the rollout, and deletes removed ones only after it.
"""

import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from tenantry.clients import waiting
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.provider.rollout.boots import BootCheck
from tenantry.provider.rollout.lingering import LingeringCheck
from tenantry.provider.talos import Rollout, Roster, Serial, Software
from tests.support.fake_cluster.cluster import FakeCluster, Killed
from tests.support.fake_cluster.environment import ENDPOINT, FakeEnvironment, secrets_of
from tests.support.fake_cluster.machine import HELD, RETIRED, Machine, Server, parse_config
from tests.support.fake_cluster.tenant import leaving_spec, static_address

TIMEOUT = 300
# Pulumi takes at least this long to reach the rollout.
_START_SECONDS = 4


class Stack:
    def __init__(self, folder):
        self.cluster = FakeCluster()
        self.environment = FakeEnvironment(self.cluster, folder)
        self.secrets = secrets_of("acme")
        # Pulumi's state: each stored resource by its class. Resources are immutable, so a copy is a backup.
        self.state = {}
        # The file of the last run that was not refused, the nodes that it asks for, and what that run said.
        self.tenant, self.specs, self.progress = None, {}, []
        self._addresses, self._generations = {}, Counter()
        # The machines that the site says it cannot reach, each with whether it may hold volumes.
        self.out_of_reach = {}
        # The serial in the site's record. Set it to 0 for a site that keeps one.
        self.recorded_serial = None
        # The Talos version and schematic in a cloud's snapshot, unless they are those of the file.
        self.snapshot = None

    def up(
        self,
        tenant=None,
        *,
        refresh=False,
        restore_from="",
        is_from_a_backup=False,
        releases=(),
        defers_reboots=False,
    ):
        """Raises TenantryError if the run fails. If it succeeds, leaves time for new nodes to register."""
        tenant, self.progress = tenant or self.tenant, []
        self.cluster.pass_time(_START_SECONDS)
        if refresh:
            self.refresh()
        specs = tenant.specs(self._allocate)
        self._apply_serial(specs)
        self._apply_software(tenant, specs)
        if self.recorded_serial is not None:
            self.cluster.count_call()
            self.recorded_serial = self.state[Serial].serial
        self.tenant, self.specs, self.cluster.wanted = tenant, specs, set(specs)
        self._apply(Roster, self._roster_inputs(specs))
        self._make_machines()
        self._before_rollout(restore_from)
        inputs = {
            "secrets": self.secrets,
            "cluster": "acme",
            "endpoint": ENDPOINT,
            "contract": "v1.12",
            "nodes": self.state[Roster].entries,
            "power": {"kind": "fake"},
            "timeout": TIMEOUT,
            "backups": "{}",
            "restore_from": restore_from,
            "is_from_a_backup": is_from_a_backup,
            "releases": list(releases),
            "defers_reboots": defers_reboots,
        }
        self._apply(Rollout, inputs, self.environment)
        self.pass_gate()
        self.delete_machines()
        self.cluster.pass_time(20)

    def preview(self, tenant=None):
        """Returns what a preview says of the nodes."""
        inputs = self._roster_inputs((tenant or self.tenant).specs(self._allocate))
        roster = self.state[Roster]
        is_changed = roster.outdated(inputs) or inputs["nodes"] != roster.nodes
        return list(map(str, roster.forecast(inputs))) if is_changed else []

    def pass_gate(self):
        deadline = self.environment.clock.time() + TIMEOUT
        secrets, cluster = ClusterSecrets(self.secrets), self.cluster
        boots = BootCheck(secrets, self.environment, is_hosted=bool(cluster.hosted))

        def problems():
            # The tests look for themselves at which Nodes are Ready.
            up = {each.address for each in cluster.machines.values() if each.is_up and not cluster.is_cut_off}
            return boots.problems(
                {name: spec.route for name, spec in self.specs.items() if spec.route.node in up}
            )

        waiting.wait_until(problems, deadline, "It was not ready.", clock=self.environment.clock)
        self._lingering_check(self.specs).require_none(secrets, deadline, print)

    def lose_host_of(self, *names, holds_volumes=False, is_only_cut_off=False):
        """The site can no longer reach these machines. Unless they are only cut off, they lose power."""
        for machine in map(self.cluster.machine, names):
            machine.is_host_down, machine.is_on = True, machine.is_on and is_only_cut_off
            self.out_of_reach[machine.name] = holds_volumes

    def bring_host_back(self, *names):
        """The host starts its machines by itself. The site says so only after `out_of_reach` is cleared."""
        for machine in map(self.cluster.machine, names):
            machine.is_host_down = False
            if not machine.is_on:
                machine.switch_on()

    def refresh(self):
        if Rollout in self.state:
            self.state[Rollout] = self.state[Rollout].read(self.environment)

    def up_killed(self, tenant, when, **options):
        """Kills the run at the first call to a fake before which `when()` holds."""
        with pytest.raises(Killed), self.killing(when):
            self.up(tenant, **options)

    def killing(self, when):
        def kill():
            if when():
                self.cluster.before_call = die
                die()

        def die():
            raise Killed

        return self.before_each_call(kill)

    @contextmanager
    def stopping(self, when, stop):
        """Calls `stop` once `when()` holds. It reaches only this run, as if that had a process of its own."""
        with pytest.MonkeyPatch.context() as patch, self.before_each_call(lambda: when() and stop()):
            for name in ("cancelled", "aborted"):
                patch.setattr(waiting, name, threading.Event())
            yield

    @contextmanager
    def before_each_call(self, action):
        self.cluster.before_call = action
        try:
            yield
        finally:
            self.cluster.before_call = lambda: None

    def add_static_machines(self, *slots, software=None):
        for slot in slots:
            address = static_address(slot)
            self.cluster.machines[address] = Machine(
                self.cluster.clock, f"talos-{slot}", address, identity=address, software=software
            )

    def delete_by_hand(self, name, *, next_address=None):
        """The next run makes another machine of that name, as Pulumi does after a refresh."""
        self.cluster.lose_machine(self.cluster.machine(name))
        self._generations[name] += 1
        self._addresses[name] = next_address or self._addresses[name]

    def back_up(self, secrets=None):
        member = self.cluster.api_servers[0]
        node = self.environment.talos_node(None, member.name, member.route)
        return self.environment.backups.take(node, ClusterSecrets(secrets or self.secrets), "manual")

    def _before_rollout(self, restore_from):
        pass

    def _allocate(self, name):
        address = self._addresses.setdefault(name, f"127.64.1.{3 + len(self._addresses)}")
        # A plan takes a server that is held or retired for a new one.
        is_replaced = address in self.cluster.machines and self.cluster.machines[address].mark in (
            HELD,
            RETIRED,
        )
        return address, f"{name}#{self._generations[name] + is_replaced}"

    def _leaving(self, specs):
        return [
            each
            for each in self.cluster.machines.values()
            if each.name in self._addresses and each.name not in specs
        ]

    def _lingering_check(self, specs):
        leaving = {
            each.name: leaving_spec(
                each,
                is_reachable=each.name not in self.out_of_reach,
                holds_volumes=self.out_of_reach.get(each.name, False),
            )
            for each in self._leaving(specs)
        }
        return LingeringCheck("acme", ENDPOINT, specs, leaving, self.environment)

    def _roster_inputs(self, specs):
        check = self._lingering_check(specs)
        return {
            "nodes": specs,
            "leaving": check.leaving,
            "lingering": check.seen(ClusterSecrets(self.secrets)),
        }

    def _apply_serial(self, specs):
        if self.recorded_serial is None:
            return
        inputs = {
            "tenant": "acme",
            "digest": repr(sorted(specs.items())),
            "recorded": self.recorded_serial,
            "is_from_a_backup": False,
        }
        if Serial in self.state:
            self.state[Serial].check_change(inputs)
        else:
            Serial.check_new(inputs)
        self._apply(Serial, inputs)

    def _apply_software(self, tenant, specs):
        inputs = self._software_inputs(tenant, specs)
        if Software in self.state:
            self.state[Software].check_change(inputs, self.environment)
        self._apply(Software, inputs)

    def _software_inputs(self, tenant, specs):
        in_order = sorted(specs.values(), key=lambda spec: not spec.control_plane)
        return {
            "secrets": self.secrets,
            "talos": tenant.talos,
            "kubernetes": tenant.kubernetes,
            "networks": {"podSubnet": tenant.pod_subnet},
            "endpoint": ENDPOINT,
            "addresses": [str(spec.route) for spec in in_order],
            "is_unborn": self._is_known_never_bootstrapped(specs),
        }

    def _is_known_never_bootstrapped(self, specs):
        has_a_site = any(spec.handle for spec in specs.values())
        return has_a_site and not self.environment.site.is_marked_bootstrapped

    def _apply(self, kind, inputs, *environment):
        self.cluster.count_call()
        before = self.state.get(kind)
        if before is None:
            self.state[kind] = kind.model_validate(inputs).create(self.progress.append, *environment)
            return
        wanted = kind.model_validate(before.model_dump(include=set(kind.steady)) | inputs)
        compared = inputs.keys() - set(kind.advisory)
        if before.outdated(inputs) or any(getattr(wanted, key) != getattr(before, key) for key in compared):
            self.state[kind] = wanted.update(before, self.progress.append, *environment)

    def _make_machines(self):
        cluster = self.cluster
        for name, spec in self.specs.items():
            if spec.handle:
                cluster.count_call()
                if spec.boots_configured:
                    self._make_server(name, spec)
                elif spec.route.node not in cluster.machines:
                    cluster.machines[spec.route.node] = Machine(
                        cluster.clock,
                        name,
                        spec.route.node,
                        identity=spec.identity,
                        size=spec.size,
                        software=(spec.talos, spec.schematic),
                    )
                    cluster.record("create machine", name)
                cluster.machines[spec.route.node].next_size = spec.size

    def _make_server(self, name, spec):
        cluster, secrets = self.cluster, ClusterSecrets(self.secrets).settled()
        if found := cluster.machines.get(spec.route.node):
            if found.mark not in (HELD, RETIRED):
                return
            self._generations[name] += 1
        generator = self.environment.generator(secrets, "acme", ENDPOINT, "v1.12", spec.kubernetes)
        config = generator.machine_config(name, spec.patches, control_plane=spec.control_plane, platform="")
        software = self.snapshot or (spec.talos, spec.schematic)
        cluster.machines[spec.route.node] = Server(
            cluster.clock, name, spec, user_data=parse_config(config), software=software
        )
        cluster.record("create machine", name)

    def delete_machines(self):
        for machine in self._leaving(self.specs):
            if machine.name not in self.out_of_reach:
                self.cluster.count_call()
                self.cluster.delete_machine(machine)
                self._generations[machine.name] += 1
