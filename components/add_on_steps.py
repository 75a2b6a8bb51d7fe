"""What runs around each add-on's release, on every `up` and never in a preview."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pulumi
from pulumi_kubernetes.helm.v3 import Release

from tenantry.clients import tenant_secrets
from tenantry.clients.helm import keeping, preparation, releases, secret_rolls
from tenantry.clients.helm.release_health import ReleaseHealth
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.kubernetes.plain_objects import PlainObjects
from tenantry.clients.waiting import TemporaryError, wait_until
from tenantry.components import checks
from tenantry.components.checks import DependsOn
from tenantry.components.talos_cluster import TalosCluster
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.health.add_ons import NOT_STARTED
from tenantry.fleet.plan import installations
from tenantry.fleet.plan.cluster import ClusterPlan
from tenantry.fleet.schema.add_ons import Installation
from tenantry.fleet.secret_references import names_in

# Once Helm gives up, the engine may stop this program at once. So the causes are logged a little earlier.
_WARN_AFTER = 0.7
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1, 10


@dataclass(frozen=True)
class AddOnSteps:
    plan: ClusterPlan
    cluster: TalosCluster
    site_problems: Callable[[], list[str]]
    # This run's, and the one with which Helm waits for a release.
    timeout: int
    helm_timeout: int

    def keeping_objects(self, after: Sequence[pulumi.CustomResource]) -> DependsOn:
        in_use = {each.namespace for each in installations.ordered_installations(self.plan)}
        return self._step([self.cluster.rollout, *after], lambda api: keeping.keep_objects(api, in_use))

    def preparing(self, wanted: Installation, after: DependsOn) -> DependsOn:
        def prepare(api: PlainObjects) -> None:
            preparation.prepare(api, wanted, self.cluster.secret_values.plain(wanted.manifests))
            if _uses_secrets(wanted):
                secret_rolls.roll_users(api, _id_of(wanted))

        return self._step(after, prepare)

    def finishing(self, wanted: Installation, release: Release) -> DependsOn:
        """Restarts what uses a secret that has changed, and waits for the release to run again."""
        progress = checks.progress_of(release)

        def roll(api: PlainObjects) -> None:
            if secret_rolls.roll_users(api, _id_of(wanted)):
                heading = f"Add-on {wanted.name} did not restart with its new secret within {self.timeout} s."
                wait_until(lambda: self._problems(api, wanted), time.time() + self.timeout, heading, progress)

        return self._step([release], roll) if _uses_secrets(wanted) else [release]

    def watch(self, wanted: Installation, release: Release, prepared: DependsOn) -> None:
        """Says what holds the release up while Helm waits for it. Helm says only that its time ran out."""
        pause = min(max(self.helm_timeout / 20, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        progress = checks.progress_of(self.cluster)

        def look(kubeconfig: str) -> list[str]:
            with suppress(TenantryError), PlainObjects(kubeconfig) as api:
                return self._problems(api, wanted)
            return []

        async def follow(arguments: list[Any]) -> None:
            ended = asyncio.ensure_future(release.id.future())
            late, last = time.monotonic() + self.helm_timeout * _WARN_AFTER, None
            while not (await asyncio.wait([ended], timeout=pause))[0]:
                problems = await asyncio.to_thread(look, arguments[0])
                is_late = time.monotonic() > late
                if problems and (problems, is_late) != last and not ended.done():
                    last = problems, is_late
                    # A message on the release itself would wait for its URN, which comes only at the end.
                    if is_late:
                        pulumi.log.warn(bullet_list(f"Release {wanted.name}: {NOT_STARTED}", problems))
                    else:
                        progress(f"waiting for {wanted.name}: {problems[0]}")
            ended.exception()  # The release reports its own failure.

        if checks.are_due():
            # The program does not end before this Output is resolved.
            _: pulumi.Output[None] = pulumi.Output.all(self.cluster.kubeconfig, prepared).apply(follow)

    def _step(self, after: DependsOn, work: Callable[[PlainObjects], None]) -> DependsOn:
        """Returns the resources, once the work is done. While the API is down, it waits as the gate would."""
        progress = checks.progress_of(self.cluster)

        def run(kubeconfig: str) -> None:
            def problems() -> list[str]:
                try:
                    with PlainObjects(kubeconfig) as api:
                        work(api)
                except TemporaryError as error:
                    return [*self.site_problems(), self._conceal(str(error))]
                except TenantryError as error:
                    raise TenantryError(self._conceal(str(error))) from None
                return []

            heading = f"Tenant {self.plan.tenant.name} was not ready within {self.timeout} s."
            wait_until(problems, time.time() + self.timeout, heading, progress)

        def when_known(resources: Any) -> DependsOn:
            return checks.checked(resources, run, self.cluster.kubeconfig)

        return after.apply(when_known) if isinstance(after, pulumi.Output) else when_known(after)

    def _problems(self, api: PlainObjects, wanted: Installation) -> list[str]:
        release = _id_of(wanted)
        stalled = ReleaseHealth(api).stalled(release, releases.records_of(api, release))
        return [self._conceal(str(each)) for each in stalled]

    @cached_property
    def _conceal(self) -> Callable[[str], str]:
        """A pod or a webhook may quote a secret, and plain `pulumi` prints what it is given."""
        return tenant_secrets.concealer_of(self.plan.tenant)


def _id_of(wanted: Installation) -> ReleaseId:
    return ReleaseId(wanted.namespace, wanted.name)


def _uses_secrets(wanted: Installation) -> bool:
    return bool(names_in([wanted.values, wanted.manifests]))
