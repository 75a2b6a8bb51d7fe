"""Waits for a hosted control plane's address, and holds its Service to that address from then on.

Certificates, firewalls, workers and kubeconfigs all have it, so another one would cut the cluster off.
"""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address
from typing import Self

from pydantic import Field, SecretStr

from tenantry.clients.clock import SYSTEM_CLOCK, Clock
from tenantry.clients.hosted.endpoint import EndpointService
from tenantry.clients.hosted.stopping_pods import StoppingPods
from tenantry.clients.waiting import Progress, interrupt, wait_until
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.plan.effects import Effect
from tenantry.fleet.plan.hosted.names import ENDPOINT_RELEASE, SERVICE
from tenantry.provider.resource import Resource
from tenantry.provider.wire import Properties

_STOPPING_SECONDS = 15


class Endpoint(Resource):
    type_token = "tenantry:hosted:Endpoint"
    advisory = ("management", "timeout", "asked", "observed")
    steady = ("address",)

    # The management cluster's kubeconfig. Each run brings its own, and only a delete uses the stored one.
    management: SecretStr
    tenant: str
    timeout: int
    # The address that fleet.yaml asks for, if any.
    asked: str = ""
    # The address that both the Service and its record had when the run began, if any.
    observed: str = Field(default="", exclude=True)
    address: str = ""

    @property
    def identifier(self) -> str:
        return self.tenant

    def outdated(self, inputs: Properties) -> list[str]:
        return [] if inputs["observed"] == self.address else ["address"]

    def forecast(self, inputs: Properties) -> Iterable[Effect]:
        yield Effect(
            f"the load balancer is asked for {self.address} again, which the Service has lost", False
        )

    def create(self, progress: Progress, clock: Clock = SYSTEM_CLOCK) -> Self:
        with EndpointService(self.management.get_secret_value(), self.tenant) as service:
            known = IPv4Address(self.address) if self.address else None
            found: list[IPv4Address] = []

            def problems() -> list[str]:
                nonlocal known
                known = known or service.recorded_address()
                wanted = known or (IPv4Address(self.asked) if self.asked else None)
                found[:] = self._addresses(service, known)
                if not found or (wanted and wanted not in found):
                    return [*self._problems(service, wanted, found, is_for_life=bool(known))]
                found[:] = [wanted or found[0]]
                service.record(found[0])
                return []

            heading = f"The control plane of {self.tenant} did not get its address within {self.timeout} s."
            wait_until(problems, clock.time() + self.timeout, heading, progress, clock)
        return self.with_fields(address=str(found[0]))

    def delete(self, progress: Progress, clock: Clock = SYSTEM_CLOCK) -> None:
        """Hurries the pods of the release, which has just been deleted. A failure here only costs time.

        An API server without its etcd is slow to stop, and a namespace that still has such a pod is not
        looked at again for half of the pod's grace period.
        """
        with suppress(TenantryError), StoppingPods(self.management.get_secret_value(), self.tenant) as pods:
            deadline = clock.time() + _STOPPING_SECONDS
            while pods.hurry() and clock.time() < deadline:
                if clock.sleep(0.5, interrupt()):
                    return

    def _addresses(self, service: EndpointService, known: IPv4Address | None) -> tuple[IPv4Address, ...]:
        """Returns the Service's addresses, and asks for the `known` one if that is not among them."""
        ingress, name = service.ingress(), f"Service {service.namespace}/{SERVICE}"
        if ingress is None:
            raise TenantryError(
                f"{name} was deleted from the management cluster. To make it again, run `tenantry up "
                f"{self.tenant} --refresh`, or `helm uninstall {ENDPOINT_RELEASE} --namespace "
                f"{service.namespace}` and then `pulumi up --refresh`."
            )
        if ingress.others and not ingress.addresses:
            raise TenantryError(
                f"{name} has only {', '.join(ingress.others)}, and a hosted control plane needs an IPv4 "
                "address that stays. Choose a load balancer that gives one, by `loadBalancerClass` or "
                "`annotations` in `management.hosting.service`."
            )
        if known and known not in ingress.addresses:
            service.ask_for(known)
        return ingress.addresses

    def _problems(
        self,
        service: EndpointService,
        wanted: IPv4Address | None,
        found: list[IPv4Address],
        *,
        is_for_life: bool,
    ) -> Iterable[str]:
        name = f"Service {service.namespace}/{SERVICE}"
        if wanted:
            way_out = (
                "docs/backups.md says how a backup gives the tenant another address"
                if is_for_life
                else "correct `management.hosting.addresses`"
            )
            yield (
                f"{name} has {found[0] if found else 'no address'}, and must have {wanted}: check that no "
                "other Service has taken that, and that the load balancer may give it. One that ignores "
                f"`loadBalancerIP` needs its own annotation on the Service. If it never can, {way_out}"
            )
        else:
            yield (
                f"{name} has no address: the management cluster needs a load balancer, such as MetalLB, "
                "that has a free address and serves `management.hosting.service.loadBalancerClass`"
            )
        with suppress(TenantryError):  # the login need not be allowed to read events
            if warning := service.last_warning():
                yield f"its last warning is: {warning}"
