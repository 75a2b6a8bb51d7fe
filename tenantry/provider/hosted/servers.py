"""Waits until a hosted control plane serves, and applies what a Talos control plane would have created.

The rollout comes after it, so no kubelet is ever newer than an API server.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.hosted.bootstrap import BootstrapObjects
from tenantry.clients.kubernetes.client import Kubernetes
from tenantry.clients.kubernetes.manifests import name_of
from tenantry.clients.kubernetes.objects import Json
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.clients.waiting import WARNING, Progress
from tenantry.fleet.errors import TenantryError, bullet_list
from tenantry.fleet.health.readiness import Workload, controller_problems
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.plan.hosted.manifests import token_secret
from tenantry.provider.resource import Resource
from tenantry.provider.rollout.environment import DEFAULT_ENVIRONMENT, Environment
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.wire import UNKNOWN, Properties


class Servers(Resource):
    type_token = "tenantry:hosted:Servers"
    advisory = ("management", "timeout", "workloads", "wiped_for")

    # The management cluster's kubeconfig. Each run brings its own, so none is stored here.
    management: SecretStr = Field(default=SecretStr(""), exclude=True)
    secrets: SecretStr
    cluster: str
    endpoint: str
    kubernetes: str
    # That of the control plane's Helm release. Each new one may restart pods.
    revision: int
    # Those in the management cluster.
    workloads: list[Workload]
    # The bootstrap objects as JSON, apart from the token's Secret.
    objects: str
    timeout: int
    # The last restore, which has put back the objects of its backup's time.
    wiped_for: str = ""
    # The objects that were missing or changed at the last refresh.
    drifted: list[str] = Field(default_factory=list)

    @property
    def identifier(self) -> str:
        return self.cluster

    def outdated(self, inputs: Properties) -> list[str]:
        is_restored = inputs.get("wiped_for", "") not in ("", UNKNOWN, self.wiped_for)
        return [name for name, is_due in (("drifted", self.drifted), ("wiped_for", is_restored)) if is_due]

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        if inputs["kubernetes"] != self.kubernetes:
            versions = f"from Kubernetes {self.kubernetes} to {inputs['kubernetes']}"
            yield Effect(f"the hosted control plane goes {versions}, one pod at a time", True)
        elif inputs["revision"] != self.revision:
            yield Effect("the hosted control plane's pods restart one at a time, if they have changed", False)
        if self.drifted:
            yield Effect(f"put back as Tenantry made them: {', '.join(self.drifted)}", False)
        if inputs["objects"] != self.objects:
            yield Effect("the bootstrap manifests are applied again, and no object is deleted", False)

    def create(self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT) -> Self:
        steps = Steps(self.timeout, progress, environment)
        with Kubernetes(self.management.get_secret_value()) as management:
            steps.wait(
                f"The control plane of {self.cluster} did not start", lambda: self._problems(management)
            )
        with environment.kubernetes(self._secrets, self.endpoint) as api:
            steps.retry(
                "The control plane's pods are ready, but this machine did not reach them. Check its route, "
                "and `management.hosting.service.sourceRanges`. There was no answer",
                api.require_serving,
            )
            progress("applying the bootstrap manifests")
            left_out = steps.retry(
                "The bootstrap manifests were not applied", lambda: api.apply(self._objects)
            )
        if left_out:
            reasons = (
                f"{each.name}: {each.refusal or 'its kind or namespace is missing'}" for each in left_out
            )
            heading = (
                "Kubernetes refuses these bootstrap objects. Delete each one, or the policy that refuses it:"
            )
            raise TenantryError(bullet_list(heading, reasons))
        return self

    def update(
        self, before: Self, progress: Progress, environment: Environment = DEFAULT_ENVIRONMENT
    ) -> Self:
        self.create(progress, environment)
        if gone := sorted({*map(name_of, before._objects)} - {*map(name_of, self._objects)}):
            names = ", ".join(gone)
            progress(
                f"{WARNING}these have left the manifests, and stay until you `kubectl delete` them: {names}"
            )
        return self

    def read(self) -> Self:
        """Notes which objects have drifted. If the cluster cannot be asked, the last answer stays."""
        expires = datetime.now(UTC) + timedelta(days=1)
        login = self._secrets.kubeconfig(self.cluster, self.endpoint, "tenantry", ["system:masters"], expires)
        with suppress(TenantryError), BootstrapObjects(login) as api:
            return self.with_fields(drifted=api.drifted(self._objects))
        return self

    @cached_property
    def _secrets(self) -> ClusterSecrets:
        return ClusterSecrets(self.secrets.get_secret_value())

    @property
    def _objects(self) -> list[Json]:
        return [*json.loads(self.objects), token_secret(self._secrets.part("secrets", "bootstraptoken"))]

    def _problems(self, management: Kubernetes) -> list[str]:
        """A container that restarted while it waited for another is no problem here. The gate judges that."""
        states = {each: management.workload(each) for each in self.workloads}
        unavailable = (each for each, state in states.items() if not (state and state.is_available))
        return [problem for each in unavailable for problem in controller_problems(each, states[each])]
