"""Reads what a tenant's stack holds from its resources, since a failed run leaves no stack outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.fleet.health.readiness import ExpectedNode
from tenantry.provider.rollout.node_spec import route_in
from tenantry.sites import kind_declaring
from tenantry.sites.state import SiteState, StoredResource

_SECRETS = "tenantry:talos:Secrets", "secrets"
_SERIAL = "tenantry:talos:Serial", "serial"
_CA_ROTATION = "tenantry:talos:CaRotation", "cas"
_ROSTER = "tenantry:talos:Roster", "nodes"
_ROLLOUT = "tenantry:talos:Rollout", "nodes"
_SOFTWARE = "tenantry:talos:Software", "software"
_HOSTED_CERTIFICATES = "tenantry:hosted:Certificates"
_MANAGEMENT = "pulumi:providers:kubernetes", "management"
_HOSTED_ENDPOINT = "tenantry:hosted:Endpoint", "endpoint"
_AUTOSCALER_CERTIFICATES = "tenantry:talos:AutoscalerCertificates"
_KUBECONFIG, _TALOSCONFIG = "tenantry:talos:Kubeconfig", "tenantry:talos:Talosconfig"


def is_in_management(resource: StoredResource) -> bool:
    return "::".join([*_MANAGEMENT, ""]) in resource.provider


@dataclass(frozen=True)
class PendingOperation:
    """An operation that had begun and not ended when the state was last written."""

    # creating, updating or deleting
    action: str
    resource: StoredResource


@dataclass(frozen=True)
class StoredStack:
    resources: Sequence[StoredResource] = ()
    pending: Sequence[PendingOperation] = ()
    exists: bool = False
    # Set only after a run that left nothing pending: the stack's `Backend.stamp_of` at that time.
    clean_stamp: str = ""
    # What encrypts its secrets: a key's URL, "passphrase" or "service". Empty if it was never written.
    secrets_provider: str = ""
    # With a passphrase, what its key is derived with. It is no secret.
    salt: str = ""

    @classmethod
    def of(cls, deployment: dict[str, Any] | None) -> Self:
        found = deployment or {}
        resources = [StoredResource.of(each) for each in found.get("resources") or ()]
        pending = [
            PendingOperation(each["type"], StoredResource.of(each["resource"]))
            for each in found.get("pending_operations") or ()
        ]
        provider = found.get("secrets_providers") or {}
        name = provider["state"]["url"] if provider.get("type") == "cloud" else provider.get("type", "")
        salt = (provider.get("state") or {}).get("salt", "") if name == "passphrase" else ""
        return cls(resources, pending, exists=True, secrets_provider=name, salt=salt)

    @property
    def own_urn(self) -> str:
        return self.resources[0].urn

    @property
    def on_site(self) -> SiteState:
        """What the resources of the tenant's site hold, as their own kind of site reads them."""
        kind = next(filter(None, (kind_declaring(each.type) for each in self.resources)), None)
        return kind.read_state(self.resources) if kind else SiteState()

    @property
    def expires(self) -> datetime | None:
        """When the first of its client certificates, or those of its hosted control plane, expires."""
        types = _KUBECONFIG, _TALOSCONFIG, _HOSTED_CERTIFICATES, _AUTOSCALER_CERTIFICATES
        credentials = (each for each in self.resources if each.type in types)
        dates = filter(None, (each.outputs.get("expires") for each in credentials))
        return min(map(datetime.fromisoformat, dates), default=None)

    @property
    def is_empty(self) -> bool:
        return not any(each.is_custom and not each.type.startswith("pulumi:") for each in self.resources)

    @property
    def site(self) -> str | None:
        return self._outputs(*_SECRETS).get("site")

    @property
    def ca(self) -> str | None:
        return self._outputs(*_SECRETS).get("fingerprint")

    @property
    def secrets(self) -> ClusterSecrets | None:
        resource = self._find(*_SECRETS)
        bundle = resource.secret_output("bundle") if resource else None
        if not bundle:
            return None
        # The former CAs count only until every node has been given the new ones.
        found, given = ClusterSecrets(bundle), self._outputs(*_CA_ROTATION).get("current_ca")
        return found.settled() if given and given == found.current_fingerprint else found

    @property
    def is_hosted(self) -> bool:
        """Whether it was built with a hosted control plane, whatever the tenant's file says today."""
        return bool(self.was_hosted)

    @property
    def was_hosted(self) -> bool | None:
        """The same, but None if no run has come so far as to decide it."""
        software = self._find(*_SOFTWARE)
        return bool(software.outputs.get("is_hosted")) if software else None

    @property
    def is_bootstrapped(self) -> bool:
        """Whether a rollout has ever succeeded. A hosted cluster may have no nodes even so."""
        return self._find(*_ROLLOUT) is not None

    @property
    def hosted_address(self) -> str:
        """The address of a hosted control plane that its certificates and workers hold, once it has one."""
        return str(self._outputs(*_HOSTED_ENDPOINT).get("address", ""))

    @property
    def management_kubeconfig(self) -> str | None:
        """The one that its last run used for its controllers or its control plane, and a destroy will use."""
        provider = self._find(*_MANAGEMENT)
        return provider.secret_output("kubeconfig") if provider else None

    @property
    def control_plane(self) -> dict[str, str]:
        """The text of the route to each node that is or may be in the control plane, wanted ones first."""
        return {name: str(route_in(spec)) for name, spec in self._control_plane_specs.items()}

    @property
    def etcd_addresses(self) -> dict[str, str]:
        """The address by which etcd knows each of those, which may not be where it is dialled."""
        specs = self._control_plane_specs
        return {name: spec.get("private_address") or spec["address"] for name, spec in specs.items()}

    @property
    def endpoint(self) -> str:
        return str(self._outputs(_KUBECONFIG, "admin").get("endpoint", ""))

    @property
    def nodes(self) -> list[ExpectedNode]:
        """The nodes of the last rollout that succeeded. Empty until the cluster has been bootstrapped."""
        return _wanted(self._outputs(*_ROLLOUT).get("nodes", {}))

    @property
    def intended_nodes(self) -> list[ExpectedNode]:
        """The nodes that the last run asked for, even if it failed."""
        return _wanted(self._outputs(*_ROSTER).get("entries", {}))

    @property
    def node_specs(self) -> dict[str, list[Mapping[str, Any]]]:
        """By node, the spec that the last rollout gave it and the one that the last run asked for."""
        specs: dict[str, list[Mapping[str, Any]]] = {}
        for entries in (self._outputs(*_ROLLOUT).get("nodes"), self._outputs(*_ROSTER).get("entries")):
            for name, entry in (entries or {}).items():
                if entry["wanted"]:
                    specs.setdefault(name, []).append(entry["spec"])
        return specs

    @property
    def has_only_a_backups_cas(self) -> bool:
        """Whether a restore began this state, and ended before it had a cluster."""
        return bool(self._outputs(*_SECRETS).get("is_from_a_backup")) and not self.is_bootstrapped

    @property
    def serial(self) -> int:
        return int(self._outputs(*_SERIAL).get("serial", 0))

    def admin_credential(self, kind: str) -> str | None:
        """Returns the operator's "Kubeconfig" or "Talosconfig"."""
        resource = self._find({"Kubeconfig": _KUBECONFIG, "Talosconfig": _TALOSCONFIG}[kind], "admin")
        return resource.secret_output("content") if resource else None

    def kubernetes_objects(self) -> list[str]:
        """Lists their URNs, each before those that it depends on."""
        return [each.urn for each in reversed(self.resources) if each.type.startswith("kubernetes:")]

    @property
    def _control_plane_specs(self) -> dict[str, Mapping[str, Any]]:
        entries = self._outputs(*_ROLLOUT).get("nodes", {}) | self._outputs(*_ROSTER).get("entries", {})
        return {
            name: each["spec"]
            for name, each in sorted(entries.items(), key=lambda pair: not pair[1]["wanted"])
            if each["spec"]["control_plane"]
        }

    def _find(self, resource_type: str, name: str) -> StoredResource | None:
        return next(
            (each for each in self.resources if (each.type, each.name) == (resource_type, name)), None
        )

    def _outputs(self, resource_type: str, name: str) -> Mapping[str, Any]:
        resource = self._find(resource_type, name)
        return resource.outputs if resource else {}


def _wanted(entries: dict[str, Any]) -> list[ExpectedNode]:
    specs = {name: entry["spec"] for name, entry in sorted(entries.items()) if entry["wanted"]}
    return [
        ExpectedNode(name, str(route_in(spec)), spec["under_ccm"], spec["control_plane"])
        for name, spec in specs.items()
    ]
