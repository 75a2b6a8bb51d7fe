"""Brings a whole cluster's nodes to their configs, in a safe order.

It is one resource because Pulumi deletes last and in parallel, and cannot tell a scale-down from a
destroy. Its update therefore sees the nodes that leave, and its delete does nothing. Every step
starts from what is live, so a run that was killed is finished by the next.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients import waiting
from tenantry.clients.backups import has_recent
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.plan.effects import Effect
from tenantry.provider.resource import Resource
from tenantry.provider.restore import requests
from tenantry.provider.rollout.control_plane import ControlPlaneRollout
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.hosted import HostedControlPlaneRollout
from tenantry.provider.rollout.kubernetes_nodes import KubernetesNodes
from tenantry.provider.rollout.node_spec import manifests_differ
from tenantry.provider.rollout.procedure import Procedure
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target
from tenantry.provider.rotation.system_pods import restart_system_pods
from tenantry.provider.talos.roster import RosterEntry
from tenantry.provider.wire import Properties


class Rollout(Resource):
    type_token = "tenantry:talos:Rollout"
    advisory = (
        "timeout",
        "backups",
        "restore_from",
        "wiped_for",
        "releases",
        "secret_values",
        "defers_reboots",
    )
    steady = ("bootstrapped",)

    secrets: SecretStr
    cluster: str
    endpoint: str
    contract: str
    # The roster's entries.
    nodes: dict[str, RosterEntry]
    # How to reach the site's machines. It is empty on a site that makes none.
    power: dict[str, str]
    timeout: int
    backups: str
    # The backup that this one run is asked to restore, if any.
    restore_from: str
    # The last restore for which etcd was wiped. Once it is stored here, that restore has ended.
    wiped_for: str = ""
    # Whether the cluster's CAs were taken from a backup.
    is_from_a_backup: bool
    # The Helm releases that are installed in the cluster afterwards, by namespace and name.
    releases: list[tuple[str, str]]
    # Whether the control plane is pods in the management cluster, so that every node is a worker.
    is_hosted: bool = Field(default=False, exclude_if=lambda value: not value)
    # What the references in the nodes' patches stand for.
    secret_values: dict[str, SecretStr] = Field(default_factory=dict, exclude_if=lambda value: not value)
    # Whether this run is outside the tenant's windows. It then leaves a node that needs a reboot as it is.
    defers_reboots: bool = Field(default=False, exclude=True)
    # The nodes that the last run left so.
    deferred: list[str] = Field(default_factory=list, exclude_if=lambda value: not value)
    bootstrapped: bool = False
    # The nodes whose live config, size or roles differed at the last refresh.
    drifted: list[str] = Field(default_factory=list)
    # When the wait for new nodes began. The readiness gate goes on with the same deadline.
    waiting_since: float = 0

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self, inputs: Properties) -> list[str]:
        reasons = []
        if self.drifted:
            reasons.append("drifted")
        if self.deferred:
            reasons.append("deferred")
        if requests.has_new_wipe(inputs, self.wiped_for):
            reasons.append("wiped_for")
        return reasons

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        if self.deferred and not inputs.get("defers_reboots"):
            yield Effect(f"rebooted, for a change that waited for a window: {', '.join(self.deferred)}", True)

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        """Bootstraps the cluster, or restores it. It also resumes a create that failed or was killed."""
        is_restoring = requests.is_due(self.cluster, self.wiped_for, self.restore_from, ended="")
        if self.is_from_a_backup and not is_restoring:
            raise TenantryError(
                "Its CAs are from a backup whose restore did not end. "
                f"To finish it, run: tenantry restore {self.cluster}\n"
                f"If its etcd is healthy, rebuild only the state: tenantry recover {self.cluster}"
            )
        wanted, leaving = self._targets(environment)
        edited = [each for each in wanted if self.nodes[each.name].software_revision]
        # An earlier run, which failed, may have let Talos create the manifests from the config of its time.
        edits_manifests = any(entry.manifests_revision for entry in self.nodes.values())
        with self._procedure(wanted, progress, environment, is_new=True) as procedure:
            if self.is_hosted:  # its etcd has had data since before the rollout
                site = environment.machines(self.cluster, self.power)
                procedure.steps.retry("The site did not answer", site.mark_bootstrapped)
            procedure.start_machines(wanted)
            if edits_manifests:
                procedure.manifests.note_objects([each for each in wanted if each.spec.control_plane])
            procedure.free_addresses(leaving)
            if is_restoring:
                self._restore(procedure, environment)
                # The state has none of them, and Helm would refuse their names.
                for namespace, name in self.releases:
                    procedure.steps.retry(
                        "Helm's records stayed",
                        partial(
                            procedure.kubernetes.api.delete_release_records,
                            namespace,
                            name,
                            all_revisions=True,
                        ),
                    )
                procedure.converge(wanted, leaving)
            else:
                procedure.join_held_machines(leaving)
                resumed = procedure.steps.configure_new(
                    wanted,
                    also_wait_for=procedure.control_plane.bootstrap_once,
                    unregistered=procedure.kubernetes.unregistered,
                )
                procedure.expel_dead_members(leaving)
                procedure.upgrade(edited, lambda: None, is_revert=False)
                procedure.finish(
                    resumed,
                    [each for each in wanted if each in resumed or each.brings_its_own_talos],
                    leaving,
                )
                procedure.kubernetes.set_roles([each for each in wanted if each.spec.roles])
            if edited or edits_manifests:
                procedure.control_plane.on_a_member(
                    partial(procedure.manifests.apply, is_edited=edits_manifests)
                )
        return self.with_fields(bootstrapped=True, waiting_since=procedure.steps.started)

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        """Applies the roster's entries that have changed since the last success, and any drift.

        Any other node is left alone, so one that is down holds up no change to the others.
        """
        is_restoring = requests.is_due(
            self.cluster, self.wiped_for, self.restore_from, ended=before.wiped_for
        )
        changed = {name for name, entry in self.nodes.items() if entry != before.nodes.get(name)}
        wanted, unwanted = self._targets(environment)
        due = [target for target in wanted if target.name in {*changed, *before.drifted, *before.deferred}]
        leaving = [target for target in unwanted if target.name in changed]

        def is_upgraded(name: str) -> bool:
            earlier = before.nodes.get(name)
            return self.nodes[name].software_revision != (earlier.software_revision if earlier else 0)

        with self._procedure(wanted, progress, environment, is_new=False) as procedure:
            procedure.start_machines(due)
            deferred = self._to_defer(before, procedure, due)
            due = [each for each in due if each not in deferred]
            upgraded = [each for each in due if is_upgraded(each.name)]
            # A member that is left as it is would never show the edit.
            edits_manifests = self._edits_manifests(before) and not any(
                t.spec.control_plane for t in deferred
            )
            if edits_manifests:
                procedure.manifests.note_objects(
                    [each for each in (*wanted, *leaving) if each.spec.control_plane]
                )
            if is_restoring:
                self._restore(procedure, environment)
            procedure.await_moving_machines(leaving)
            procedure.free_addresses(leaving)
            if upgraded:
                self._upgrade(before, procedure, upgraded, due, leaving, environment)
            else:
                procedure.converge(due, leaving)
            if upgraded or edits_manifests:
                stored = (
                    each.spec.with_secrets(before.secret_values)
                    for each in before.nodes.values()
                    if each.wanted
                )
                member = next((each for each in stored if each.control_plane), None)
                procedure.control_plane.on_a_member(
                    partial(procedure.manifests.apply, is_edited=edits_manifests, stored=member)
                )
        # A deferred node keeps its old entry, so that the next run does all of its change.
        kept = {each.name: before.nodes[each.name] for each in deferred}
        return self.with_fields(
            waiting_since=procedure.steps.started,
            deferred=sorted(kept),
            nodes=self.nodes | kept,
            secret_values=(before.secret_values if kept else {}) | self.secret_values,
        )

    def read(self, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        """Notes which nodes have drifted. A node that cannot be asked keeps its last answer."""
        targets, _ = self._targets(environment)
        answers = environment.in_parallel(Target.has_drifted, targets)
        unlabelled = self._lacking_roles(targets, environment)
        drifted = [
            target.name
            for target, has_drifted in zip(targets, answers, strict=True)
            if has_drifted
            or target.name in unlabelled
            or (has_drifted is None and target.name in self.drifted)
        ]
        return self.with_fields(drifted=drifted)

    @cached_property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    def _to_defer(self, before: Self, procedure: Procedure, due: Sequence[Target]) -> list[Target]:
        """Returns the nodes in the cluster that need a reboot, if this run may reboot none."""
        if not self.defers_reboots:
            return []
        joined = {name: entry.spec for name, entry in before.nodes.items() if entry.wanted}
        return procedure.awaiting_reboot(
            [each for each in due if each.name in joined and each.spec.is_same_machine(joined[each.name])]
        )

    def _lacking_roles(self, targets: Sequence[Target], environment: Environment) -> set[str]:
        """Returns the nodes whose Node lacks a role label, as one does that has registered again."""
        roles = {each.name: each.spec.roles for each in targets if each.spec.roles}
        if not roles:
            return set()
        with suppress(TenantryError), environment.kubernetes(self._secrets, self.endpoint) as api:
            return {
                name
                for name, node in api.nodes().items()
                if not roles.get(name, {}).items() <= node.labels.items()
            }
        return roles.keys() & self.drifted

    def _edits_manifests(self, before: Self) -> bool:
        """Says whether the bootstrap manifests have changed since the last success, even if only back."""
        old, new = ([entry.spec for entry in each.nodes.values() if entry.wanted] for each in (before, self))
        return manifests_differ(old, new) or any(
            entry.manifests_revision != (before.nodes[name].manifests_revision if name in before.nodes else 0)
            for name, entry in self.nodes.items()
        )

    def _upgrade(
        self,
        before: Self,
        procedure: Procedure,
        upgraded: Sequence[Target],
        due: Sequence[Target],
        leaving: Sequence[Target],
        environment: Environment,
    ) -> None:
        joined = procedure.prepare_upgrade(due, leaving)
        is_revert = all(
            each.name in before.nodes and before.nodes[each.name].spec.software == each.spec.software
            for each in upgraded
            if each in joined
        )
        procedure.upgrade(
            [each for each in upgraded if each in joined],
            lambda: self._snapshot(procedure, environment),
            is_revert=is_revert,
        )
        procedure.converge(due, [each for each in leaving if not each.spec.control_plane])
        # An earlier run may have made a new machine from the image of its own time. Or it was killed, and
        # a node whose boot still waited for its config has rolled back.
        procedure.correct_talos(upgraded)

    def _restore(self, procedure: Procedure, environment: Environment) -> None:
        with environment.backup_store(self.cluster, self.backups).open(self.restore_from) as backup:
            procedure.restore(backup.snapshot)
            # The snapshot has the CA of its own time, with which its pods may have started.
            if backup.secrets.former or not backup.secrets.has_ca(self._secrets.current_fingerprint):
                restart_system_pods(procedure.steps, procedure.kubernetes.api, self._secrets)
        others = []
        with suppress(TenantryError):  # a restore must not fail for the sake of a warning
            others = sorted(procedure.kubernetes.api.helm_releases() - {*self.releases})
        if others:
            names = ", ".join(map("/".join, others))
            procedure.steps.progress(
                f"{WARNING}these Helm releases came back, and are not in the files: {names}. "
                "If one is an add-on that was removed since, `helm uninstall` it"
            )

    def _snapshot(self, procedure: Procedure, environment: Environment) -> None:
        """Takes a backup once for each upgrade, so that a retry does not push out the one from before it."""
        store = environment.backup_store(self.cluster, self.backups)
        occasion = f"upgrade{sum(entry.software_revision for entry in self.nodes.values())}"
        if not has_recent(store.list_backups(), self._secrets, occasion, environment.clock.now()):
            procedure.control_plane.on_a_member(
                lambda member: procedure.steps.progress(
                    f"saved {store}/{store.take(member.node, self._secrets, occasion)}"
                )
            )

    def _targets(self, environment: Environment) -> tuple[list[Target], list[Target]]:
        """Returns the nodes that are wanted, and those that are not."""
        machines = environment.machines(self.cluster, self.power)

        def target(name: str) -> Target:
            entry, secrets = self.nodes[name], self._secrets
            generator = environment.generator(
                secrets, self.cluster, self.endpoint, self.contract, entry.spec.kubernetes
            )
            node = environment.talos_node(secrets, name, entry.spec.route)
            spec = entry.spec.with_secrets(self.secret_values)
            return Target(spec, entry.former_taints, node, generator, machines)

        wanted = {name for name in self.nodes if self.nodes[name].wanted}
        return list(map(target, sorted(wanted))), list(map(target, sorted(self.nodes.keys() - wanted)))

    @contextmanager
    def _procedure(
        self, wanted: Sequence[Target], progress: Progress, environment: Environment, *, is_new: bool
    ) -> Iterator[Procedure]:
        steps = Steps(self.timeout, progress, environment)
        with environment.kubernetes(self._secrets, self.endpoint) as api:
            nodes = KubernetesNodes(
                steps,
                api,
                partial(environment.api_server, self._secrets),
                is_new=is_new,
                has_vip=not (self.is_hosted or any(each.spec.boots_configured for each in wanted)),
            )
            control_plane = HostedControlPlaneRollout if self.is_hosted else ControlPlaneRollout
            procedure = Procedure(steps, nodes, wanted, self._targets(environment)[1], control_plane)
            try:
                yield procedure
            except TenantryError as error:
                # Many waits can end for a cause in the control plane, which none of them can tell.
                if not waiting.cancelled.is_set() and (causes := procedure.control_plane.causes(wanted)):
                    raise TenantryError(bullet_list(str(error), causes)) from error
                raise
