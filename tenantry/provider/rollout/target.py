"""One node that a rollout acts on: what it should be, and the clients that reach it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

import yaml

from tenantry.clients.caching import cached_per_instance
from tenantry.clients.talos.config import Generator
from tenantry.clients.talos.node import ConfigChange, Member, Stage, TalosNode
from tenantry.clients.waiting import TemporaryError
from tenantry.fleet.document import LOADER
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.boot import WaitingService
from tenantry.fleet.health.diagnosis import server_problems
from tenantry.provider.rollout.node_spec import NodeSpec
from tenantry.sites.machines import Machines


@dataclass(frozen=True)
class Target:
    spec: NodeSpec
    former_taints: Sequence[str]
    node: TalosNode
    generator: Generator
    machines: Machines
    # What the site has said of `is_held`, by handle. It is asked once, since a cloud counts the calls.
    _holds: dict[str, bool] = field(default_factory=dict, compare=False, repr=False)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def is_static(self) -> bool:
        return not self.spec.handle

    @property
    @cached_per_instance
    def config(self) -> str:
        spec = self.spec
        return self.generator.machine_config(
            self.name, spec.patches, control_plane=spec.control_plane, platform=spec.platform
        )

    @property
    @cached_per_instance
    def settings(self) -> dict[str, Any]:
        """Returns the main document of its config."""
        return dict(next(yaml.load_all(self.config, LOADER)))

    def image_of(self, *path: str) -> str:
        """Returns the image at this path of the node's config, since a patch may have chosen another."""
        return str(reduce(dict.__getitem__, (*path, "image"), self.settings))

    def with_kubelet(self, image: str) -> "Target":
        """Returns the same node with its kubelet held at this image."""
        patches = [*self.spec.patches, json.dumps({"machine": {"kubelet": {"image": image}}})]
        return replace(self, spec=self.spec.model_copy(update={"patches": patches}))

    def is_held(self) -> bool:
        """Returns whether its machine has user data, and is kept switched off until its turn."""
        handle = self.spec.handle
        if self.spec.boots_configured and handle not in self._holds:
            self._holds[handle] = self.machines.is_held(handle)
        return self._holds.get(handle, False)

    def is_known_to_be_held(self) -> bool:
        """Asks the same about a leaving machine, which may be gone."""
        with suppress(TenantryError):
            return self.is_held()
        return False

    def release(self) -> None:
        self.machines.release(self.spec.handle)
        self._holds[self.spec.handle] = False

    def is_new(self) -> bool:
        """Returns whether it has yet to run with a config: it is held, or waits in maintenance mode."""
        return self.is_held() or self.node.stage() is Stage.MAINTENANCE

    def is_member(self, member: Member) -> bool:
        return self.spec.is_member(self.name, member)

    @property
    def brings_its_own_talos(self) -> bool:
        """Returns whether it first boots a Talos that was not chosen for it: its disk's, or a snapshot's."""
        return self.is_static or self.spec.boots_configured

    def pending_change(self) -> ConfigChange:
        return self.node.configure(self.config, dry_run=True)

    def runs_wanted_talos(self) -> bool:
        installed = self.node.installed()
        return (str(installed.talos), installed.schematic) == (self.spec.talos, self.spec.schematic)

    def will_supply(self, service: WaitingService) -> bool:
        """Returns whether its config or its next power cycle brings what the service waits for."""
        if service.lacks_agent_port:
            return self.needs_resize()
        return any(
            (patch.get("kind"), patch.get("name")) == ("ExtensionServiceConfig", service.missing_config)
            for patch in map(json.loads, self.spec.patches)
        )

    def needs_resize(self) -> bool:
        """Returns whether it takes a power cycle to give the machine its size."""
        return not self.is_static and self.machines.needs_resize(self.spec.handle, self.spec.size)

    def start(self) -> None:
        """Starts the machine with its size, unless it is on already or no site can switch it."""
        if self.spec.is_reachable and not self.is_static:
            self.machines.start(self.spec.handle, self.spec.size)

    def answers_at_its_address(self) -> bool:
        """Returns whether it is this node that answers there, and not a successor."""
        try:
            return self.spec.is_reachable and self.node.hostname() == self.name
        except TemporaryError:
            return False

    def has_healthy_etcd(self) -> bool:
        """Returns False for a node that its site cannot reach, on which nothing may rely."""
        try:
            return self.spec.control_plane and self.spec.is_reachable and self.node.etcd().healthy
        except TemporaryError:
            return False

    def server_problems(self) -> list[str]:
        """Returns why its control-plane servers do not start, as far as it answers."""
        try:
            errors = self.node.server_errors() if self.spec.control_plane else {}
        except TenantryError:
            return []
        return list(server_problems(self.name, errors))

    def has_drifted(self) -> bool | None:
        """Returns whether its live config or size differs from its spec, or None if it cannot be asked."""
        try:
            if self.node.stage() is Stage.MAINTENANCE or self.pending_change() is not ConfigChange.NONE:
                return True
        except TemporaryError:
            return None
        try:
            return self.needs_resize()
        except TenantryError:  # its host may be cut off from the site
            return None
