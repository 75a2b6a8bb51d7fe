"""Gives the nodes the CAs that `Secrets` has stored. Only a stack whose CAs were ever replaced has one.

The rollout and the credentials get their secrets from it, so they never meet a node that is halfway.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from pydantic import SecretStr

from tenantry.clients.talos.node import Stage
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress, TemporaryError
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.cluster import Size
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.route import Route
from tenantry.provider.resource import Part, Resource
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.node_spec import route_in
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rotation.phases import LiveConfig
from tenantry.provider.rotation.procedure import Participant, Rotation
from tenantry.provider.wire import Properties

_PROXY_SECONDS = 30
# `Secrets` foretells a rotation that this run begins.
_FINISHING = Effect(
    "the last rotation is finished: a node that still has the old CAs restarts its kubelet and servers", True
)


class ListedNode(Part):
    """A node that is wanted, or has been."""

    # The text of its route.
    address: str
    control_plane: bool
    # Empty for a static machine.
    handle: str
    size: Size
    wanted: bool

    @property
    def route(self) -> Route:
        return Route.parse(self.address)


def nodes_in(entries: Properties) -> Properties:
    """Returns the input `nodes`, from the roster's entries."""
    fields = ListedNode.model_fields.keys() - {"wanted", "address"}
    return {
        name: {
            "wanted": each["wanted"],
            **{key: each["spec"][key] for key in fields},
            "address": str(route_in(each["spec"])),
        }
        for name, each in entries.items()
    }


class CaRotation(Resource):
    type_token = "tenantry:talos:CaRotation"
    # Only other CAs call for an update.
    advisory = ("cluster", "nodes", "power", "timeout", "is_restoring")

    # They hold both the new CAs and the former ones.
    secrets: SecretStr
    cluster: str
    nodes: dict[str, ListedNode]
    power: dict[str, str]
    timeout: int
    is_restoring: bool
    # The fingerprint of the Talos CA that every node has been given.
    current_ca: str = ""

    @property
    def identifier(self) -> str:
        return self.cluster

    @classmethod
    def forecast_new(cls, inputs: Properties) -> Iterable[Effect]:
        return [_FINISHING]

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        return [_FINISHING]

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        secrets = ClusterSecrets(self.secrets.get_secret_value())
        steps = Steps(self.timeout, progress, environment)
        if secrets.former:
            try:
                nodes = self._participants(secrets, steps, environment)
                rotation = Rotation(steps, environment, secrets.former, secrets.settled(), nodes)
                if self.is_restoring:
                    rotation.skip_to_the_end()
                else:
                    rotation.run()
            except TenantryError as error:
                raise TenantryError(
                    f"{error}\nThe old CAs may still work. To finish replacing them, run: tenantry up "
                    f"{self.cluster}\nIf a node will not come back, first take it out of the tenant's file."
                ) from None
        return self.with_fields(current_ca=secrets.current_fingerprint)

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        return self.create(progress, environment)

    def _participants(
        self, secrets: ClusterSecrets, steps: Steps, environment: Environment
    ) -> list[Participant]:
        """Returns the nodes that have a config. It waits for the wanted ones, which would be locked out."""
        machines = environment.machines(self.cluster, self.power)
        # A machine that moves to another pool is listed under both of its names.
        names = {
            self.nodes[name].route.node: name
            for name in sorted(self.nodes, key=lambda n: self.nodes[n].wanted)
        }

        def find(name: str) -> Participant | None:
            listed = self.nodes[name]
            node = environment.talos_node(secrets, name, listed.route)

            def ask() -> Participant | None:
                if node.stage() is Stage.MAINTENANCE:
                    return None
                return Participant(node, LiveConfig(node.config()).is_control_plane, listed.wanted)

            # A worker that has booted without a control plane does not answer, and a restore must go on.
            if listed.wanted and (listed.control_plane or not self.is_restoring):
                if listed.handle:
                    # One that is held was made in this run, with the new CAs in its user data.
                    if steps.retry("The site did not answer", lambda: machines.is_held(listed.handle)):
                        return None
                    machines.start(listed.handle, listed.size)
                return steps.retry(f"{name} did not answer", ask)
            if listed.wanted and listed.route.is_behind_nat:
                # This is the last chance to reach it, and a balancer takes a while to find the control plane.
                steps.wait_briefly(_PROXY_SECONDS, lambda: [] if ask() else [f"{name} has no config"])
            with suppress(TemporaryError):
                return ask()
            return None

        # A worker behind NAT answers only once the control plane has been started.
        later = {
            name
            for name, each in self.nodes.items()
            if each.route.is_behind_nat and not (each.wanted and each.control_plane)
        }
        groups = sorted({*names.values()} - later), sorted({*names.values()} & later)
        return [each for group in groups for each in steps.in_parallel(find, group) if each]
