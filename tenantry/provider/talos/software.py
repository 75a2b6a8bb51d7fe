"""Guards a cluster's versions and networks. Every write waits for this, so a refusal touches nothing."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.talos.node import Installed, Stage, TalosNode, release_in
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import Progress, TemporaryError
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.plan import upgrades
from tenantry.fleet.plan.hosted.refusals import refused_switch
from tenantry.fleet.route import Route
from tenantry.fleet.schema.values import Release, parse_release
from tenantry.provider.resource import Resource
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.wire import Properties

_FIELDS = ("talos", "kubernetes")


class Software(Resource):
    type_token = "tenantry:talos:Software"
    # `in_force` is no field: only the runner reads it, from the state's inputs. Nor is `observed`, which has
    # today's `addresses` and `endpoint` where those are given, and the versions of the hosted `servers`.
    advisory = ("is_unborn", "in_force", "observed")

    secrets: SecretStr
    talos: str
    kubernetes: str
    networks: dict[str, str]
    endpoint: str
    # The text of each node's route, with the control plane's first.
    addresses: list[str]
    # Whether the cluster is known never to have been bootstrapped. Users' state holds this name.
    is_unborn: bool
    is_hosted: bool = Field(default=False, exclude_if=lambda value: not value)
    # The Kubernetes version of each hosted API server that is ready.
    servers: list[str] = Field(default_factory=list, exclude=True)
    # The version that each field had before.
    former: dict[str, str] = Field(default_factory=dict)

    @property
    def identifier(self) -> str:
        return "software"

    def check_change(self, inputs: Properties, environment: Environment = DEFAULT_ENVIRONMENT) -> None:
        """Refuses an unsafe edit. It asks the nodes, since only they know how far the last run came."""
        if bool(inputs.get("is_hosted")) != self.is_hosted:
            raise refused_switch(was_hosted=self.is_hosted)
        changed = [field for field in _FIELDS if inputs[field] != getattr(self, field)]
        moved = {name: new for name, new in inputs["networks"].items() if new != self.networks.get(name, new)}
        live = self.with_fields(**inputs.get("observed", {}))
        if inputs["is_unborn"]:
            # Hosted servers have data before any node has a config.
            live = live.with_fields(addresses=[])
        if (changed or moved) and (live.servers or not inputs["is_unborn"]):
            live._check_nodes(inputs, changed, moved, environment)

    def _check_nodes(
        self, inputs: Properties, changed: list[str], moved: Mapping[str, str], environment: Environment
    ) -> None:
        nodes = [environment.talos_node(self._secrets, each, Route.parse(each)) for each in self.addresses]
        answers = environment.in_parallel(_read_installed, nodes)
        if self._was_never_started(answers):
            return
        holders = "it has nodes" if answers else "its control plane runs"
        reasons = [
            *(
                f"{name} cannot change from {self.networks[name]} to {new}: {holders}; put it back"
                for name, new in moved.items()
            ),
            *(self._refusals(changed, inputs, answers, environment) if changed else ()),
        ]
        if reasons:
            raise TenantryError(bullet_list("The edit was refused, so nothing was changed.", reasons))

    def _was_never_started(self, answers: Sequence[Installed | Stage | None]) -> bool:
        if self.is_hosted:
            return not self.servers and {*answers} == {Stage.MAINTENANCE}
        # No node has a config, and the first of the control plane is seen to wait for one.
        return not (any(isinstance(each, Installed) for each in answers) or None in answers[:1])

    def create(self, progress: Progress) -> Self:
        return self

    def update(self, before: Self, progress: Progress) -> Self:
        left = {
            field: getattr(before, field)
            for field in _FIELDS
            if getattr(before, field) != getattr(self, field)
        }
        # After a revert, the version that was tried is no way back.
        older = {
            field: each
            for field, each in left.items()
            if parse_release(each) < parse_release(getattr(self, field))
        }
        return self.with_fields(
            former={field: each for field, each in before.former.items() if field not in left} | older
        )

    @cached_property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    def _refusals(
        self,
        changed: list[str],
        inputs: Properties,
        answers: Sequence[Installed | Stage | None],
        environment: Environment,
    ) -> Iterator[str]:
        pairs = [(each.talos, each.kubelet) for each in answers if isinstance(each, Installed)]
        reported = self._last_reported(environment) if None in answers or not answers else []
        running = {
            field: {pair[index] for pair in (*pairs, *(reported or ()))}
            for index, field in enumerate(_FIELDS)
        }
        running["kubernetes"].update(map(parse_release, self.servers))
        if self.is_hosted and not answers:
            running["talos"] = {parse_release(inputs["talos"])}  # no machine runs another
        running = {field: each or {parse_release(getattr(self, field))} for field, each in running.items()}
        is_silent = reported is None and not self.servers
        for field in changed:
            former = parse_release(self.former[field]) if is_silent and field in self.former else None
            yield from upgrades.version_problems(field, parse_release(inputs[field]), running[field], former)
        yield from upgrades.compatibility_problems(parse_release(inputs["talos"]), running["kubernetes"])

    def _last_reported(self, environment: Environment) -> list[tuple[Release, Release]] | None:
        """Returns each Node's Talos and kubelet version, or None if the API does not answer.

        The Node of a machine that is silent still says what it ran.
        """
        if not self.endpoint:
            return None
        with suppress(TenantryError), environment.kubernetes(self._secrets, self.endpoint) as api:
            return [(release_in(each.os_image), release_in(each.kubelet)) for each in api.nodes().values()]
        return None


def _read_installed(node: TalosNode) -> Installed | Stage | None:
    """Returns what a node runs, MAINTENANCE if it has no config, or None if it does not answer."""
    try:
        return node.installed() if node.stage() is Stage.CONFIGURED else Stage.MAINTENANCE
    except TemporaryError:
        return None
