"""Answers Pulumi's create of each resource with what is live, and notes the resources that do not exist."""

import base64
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import yaml
from cryptography import x509
from pulumi.runtime import rpc
from pydantic import SecretStr

from tenantry.automation.engine import dns_records
from tenantry.automation.engine.rebuild.as_built import LiveCluster
from tenantry.automation.engine.rebuild.hosted import LiveControlPlane
from tenantry.automation.engine.rebuild.plugins import Plugin, Wire
from tenantry.clients.helm import chart_copies
from tenantry.clients.helm.releases import ReleaseId
from tenantry.clients.kubernetes.client import same_cluster
from tenantry.clients.talos.pki import ClusterSecrets
from tenantry.components.type_tokens import RELEASE, is_add_on
from tenantry.fleet.errors import TenantryError
from tenantry.fleet.health.readiness import management_namespace
from tenantry.fleet.plan import autoscaler
from tenantry.fleet.plan.cluster import UNALLOCATED, ClusterPlan
from tenantry.fleet.plan.hosted.names import hosting_namespace
from tenantry.provider import talos, wire
from tenantry.provider.dns_record import DnsRecord
from tenantry.provider.registry import resource_class, type_of
from tenantry.provider.resource import Resource
from tenantry.sites import kind_declaring
from tenantry.sites.adoption import Adoption, Existing

_HOSTED = "tenantry:hosted:"
_NAMESPACE = "kubernetes:core/v1:Namespace"
_NAMESPACE_PATCH = "kubernetes:core/v1:NamespacePatch"
# How the protocol spells an unknown boolean, number, text, list and object.
_UNKNOWNS = (
    "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",
    "3eeb2bf0-c639-47a8-9e75-3b44932eb421",
    wire.UNKNOWN,
    "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",
    "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",
)
# What marks a mapping as the wrapper of a secret.
_SECRET = {rpc._special_sig_key: rpc._special_secret_sig}
# The id of a resource that does not exist. It is dropped from the state before that is stored.
_NO_ID = "absent"


class Adopter:
    def __init__(
        self,
        plan: ClusterPlan,
        secrets: ClusterSecrets,
        live: LiveCluster,
        site: Adoption,
        *,
        management_answers: bool,
        hosted: LiveControlPlane | None = None,
        autoscaler_files: Mapping[str, str] | None = None,
    ) -> None:
        self._autoscaler_files = autoscaler_files or {}
        self._plan, self._secrets, self._live, self._site = plan, secrets, live, site
        self._management_answers, self._hosted = management_answers, hosted
        self._found: dict[str, Existing | None] = {}
        # The URNs of the resources that do not exist, and of those that could not be read.
        self.absent: set[str] = set()
        self.unread: set[str] = set()
        # Whether anything that is live is seen not to be as the files say.
        self.differs = bool(plan.leaving)

    def check(self, plugin: Plugin, urn: str, inputs: Wire) -> Wire:
        """Returns the inputs to store. Our own provider is not asked, since it refuses a new state."""
        token = type_of(urn)
        if token.startswith("tenantry:"):
            return inputs
        found = self._found[urn] = self._find(token, wire.decoded(inputs))
        return plugin.check(urn, {**inputs, **(wire.encoded(dict(found.properties)) if found else {})})

    def create(self, plugin: Plugin, urn: str, inputs: Wire) -> tuple[str, Wire]:
        """Returns a resource's id and outputs. One that does not exist gets any, so that the run goes on."""
        identifier, outputs = self._adopt(plugin, urn, inputs)
        # Other plugins give a value back in another form than they took it.
        is_comparable = type_of(urn).startswith(("tenantry:", RELEASE))
        if urn in self.absent or (is_comparable and _has_other_values(inputs, outputs)):
            self.differs = True
        return identifier, outputs

    def _adopt(self, plugin: Plugin, urn: str, inputs: Wire) -> tuple[str, Wire]:
        token = type_of(urn)
        if token.startswith(("tenantry:talos:", _HOSTED)):
            declared = resource_class(token).model_validate(wire.decoded(inputs))
            if (adopted := self._as_applied(declared)) is None:
                self.absent.add(urn)
            return adopted.identifier if adopted else _NO_ID, wire.encoded((adopted or declared).model_dump())
        if token.startswith("tenantry:"):
            found = self._find_own(token, wire.decoded(inputs))
            model = resource_class(token).model_validate(
                {**wire.decoded(inputs), **(found.properties if found else {})}
            )
            identifier, expected = model.identifier, wire.encoded(model.model_dump())
        else:
            found = self._found[urn]
            identifier = found.id if found else _NO_ID
            expected = _as_if_created(plugin.predict(urn, inputs), identifier)
        if found and not found.is_reachable:
            self.unread.add(urn)
            return identifier, _filled(expected, found.unread_outputs)
        read = _read_release if token == RELEASE else Plugin.read
        if found and (outputs := read(plugin, urn, identifier, inputs, expected)) is not None:
            if is_add_on(urn):
                self._read_description(identifier, inputs, outputs)
            return identifier, outputs
        if found and (kind := kind_declaring(token)) and kind.resource_types[token].is_machine:
            raise TenantryError("The site lists this machine, but its plugin does not find it. Run again.")
        self.absent.add(urn)
        return identifier, expected

    def _read_description(self, identifier: str, inputs: Wire, outputs: Wire) -> None:
        """Puts the installed description in the outputs. Only that shows the values in a chart's copy."""
        expires = datetime.now(UTC) + timedelta(days=1)
        login = self._secrets.kubeconfig(
            "cluster", self._plan.endpoint, "tenantry", ["system:masters"], expires
        )
        installed = chart_copies.installed_description(login, ReleaseId(*identifier.split("/")))
        if installed != inputs.get("description", ""):
            outputs["description"] = outputs["__inputs"]["value"]["description"] = installed
            self.differs = True

    def _find_own(self, token: str, inputs: Mapping[str, Any]) -> Existing | None:
        if token == DnsRecord.type_token:
            answers = dns_records.can_be_read(self._plan.tenant, inputs["zone"]["domain"], inputs["name"])
            return Existing(is_reachable=answers)
        return self._site.find(token, inputs) if kind_declaring(token) else Existing()

    def _find(self, token: str, inputs: Mapping[str, Any]) -> Existing | None:
        if token == _NAMESPACE:
            return Existing(inputs["metadata"]["name"], is_reachable=self._management_answers)
        if token == _NAMESPACE_PATCH:
            return Existing(inputs["metadata"]["name"], is_reachable=self._live.api_answers)
        if token == RELEASE:
            name = self._plan.tenant.name
            is_inside = inputs["namespace"] not in (management_namespace(name), hosting_namespace(name))
            answers = self._live.api_answers if is_inside else self._management_answers
            return Existing(f"{inputs['namespace']}/{inputs['name']}", is_reachable=answers)
        return self._site.find(token, inputs)

    def _as_applied(self, declared: Resource) -> Resource | None:
        """Returns a resource of the cluster as it was last applied, or None if it is yet to be created."""
        if self._hosted and declared.type_token.startswith(_HOSTED):
            return self._hosted.as_applied(declared)
        match declared:
            case talos.Secrets():
                return declared.with_fields(
                    bundle=SecretStr(self._secrets.text), fingerprint=self._secrets.fingerprint
                )
            case talos.CaRotation():
                return None  # so the next run checks that every node has the newest CAs
            case talos.Serial():
                return declared.with_fields(serial=declared.recorded)
            case talos.Kubeconfig():
                if self._plan.api_address == UNALLOCATED:
                    return None
                return _in_use(declared.create(_ignore), self._kubeconfig_of(declared.user))
            case talos.AutoscalerCertificates():
                return _certificates_in_use(declared, self._autoscaler_files)
            case talos.Talosconfig() | talos.SecretValues():
                return declared.create(_ignore)
        return self._resource_of_the_nodes(declared)

    def _kubeconfig_of(self, user: str) -> str | None:
        if user == autoscaler.USER:
            return self._autoscaler_files.get(autoscaler.KUBECONFIG)
        return self._site.kubeconfig_of(user)

    def _resource_of_the_nodes(self, declared: Resource) -> Resource | None:
        nodes = self._live.nodes
        match declared:
            case talos.Software():
                return _software(declared, self._live, self._hosted.kubernetes if self._hosted else None)
            case talos.RegisteredSchematic():
                is_in_use = any(spec.schematic == declared.identifier for spec in nodes.values())
                return declared if is_in_use else None
            case talos.Roster():
                return talos.Roster(nodes=dict(nodes)).create(_ignore)
            case talos.Rollout():
                adopted = declared.with_fields(bootstrapped=True, drifted=sorted(self._live.unsettled))
                return None if self._plan.never_bootstrapped else adopted
            case talos.StaticMachines():
                static = {spec.address for spec in nodes.values() if not spec.handle}
                return declared.with_fields(earlier=sorted(static - {*declared.addresses}))
        raise TenantryError(f"`recover` does not know how to find a {declared.type_token}.")


def _software(declared: talos.Software, live: LiveCluster, servers: str | None) -> talos.Software:
    """Gives the guard of upgrades the versions that run, and the nodes that it must ask."""
    if not live.nodes:
        return declared.with_fields(kubernetes=servers or declared.kubernetes)
    # On a site that gives addresses it stores none, and each run tells it of those that it has observed.
    addresses = [spec.address for spec in live.nodes.values()] if declared.addresses else []
    return declared.with_fields(
        addresses=addresses, talos=live.oldest("talos"), kubernetes=live.oldest("kubernetes")
    )


def _in_use(fresh: talos.Kubeconfig, running: str | None) -> talos.Kubeconfig:
    """Keeps the certificate that a controller runs with, since a new one would restart it."""
    with suppress(TenantryError, LookupError, TypeError, ValueError):
        if running and same_cluster(running, fresh.content.get_secret_value()):
            pem = base64.b64decode(yaml.safe_load(running)["users"][0]["user"]["client-certificate-data"])
            expires = x509.load_pem_x509_certificate(pem).not_valid_after_utc
            return fresh.with_fields(content=SecretStr(running), expires=expires.isoformat())
    return fresh


def _certificates_in_use(declared: talos.AutoscalerCertificates, files: Mapping[str, str]) -> Resource:
    """Keeps the pair that the autoscaler runs with, if its Secret has a whole one."""
    with suppress(LookupError, ValueError):
        kept = {name: files[name] for name in autoscaler.TLS_FILES}
        certificate = x509.load_pem_x509_certificate(kept[autoscaler.CLIENT_CERTIFICATE].encode())
        expires = certificate.not_valid_after_utc.isoformat()
        return declared.with_fields(content=SecretStr(json.dumps(kept)), expires=expires)
    return declared.create(_ignore)


def _read_release(plugin: Plugin, urn: str, identifier: str, inputs: Wire, expected: Wire) -> Wire | None:
    """Reads a Helm release with only the values that it was installed with.

    The plugin would merge those into the declared ones, and so miss a value that the files add or remove.
    """
    outputs = plugin.read(urn, identifier, inputs, {**expected, "values": {}})
    if outputs:
        declared, installed = inputs.get("values", {}), _unwrapped(outputs.get("values", {}))
        # Helm does not know which values are secrets. The files say so only of those that they still give.
        is_same = _without_empty_lists(installed) == _without_empty_lists(_unwrapped(declared))
        values = declared if is_same else {**_SECRET, "value": installed}
        outputs["values"] = outputs["__inputs"]["value"]["values"] = values
    return outputs


def _unwrapped(value: Any) -> Any:
    """Returns a value with each secret in it as plain as the rest."""
    if isinstance(value, dict):
        is_secret = _SECRET.items() <= value.items()
        return (
            _unwrapped(value["value"])
            if is_secret
            else {key: _unwrapped(each) for key, each in value.items()}
        )
    return list(map(_unwrapped, value)) if isinstance(value, list) else value


def _without_empty_lists(value: Any) -> Any:
    """The plugin hands none to Helm."""
    if isinstance(value, dict):
        return {key: _without_empty_lists(each) for key, each in value.items() if each != []}
    return list(map(_without_empty_lists, value)) if isinstance(value, list) else value


def _has_other_values(inputs: Wire, outputs: Wire) -> bool:
    return any(wire.decoded(inputs[key]) != wire.decoded(outputs[key]) for key in inputs.keys() & outputs)


def _as_if_created(predicted: Wire, identifier: str) -> Wire:
    """Makes a state out of a preview's outputs, for the plugin's read to start from."""
    # A plugin that wraps a Terraform provider keeps the id among the outputs, and notes on their encoding.
    outputs: Wire = _known(
        {key: each for key, each in predicted.items() if key != "__pulumi_raw_state_delta"}
    )
    return outputs | {"id": identifier} if "id" in predicted else outputs


def _filled(value: Any, blanks: Any) -> Any:
    """Returns the value, with whatever it lacks taken from the same place in `blanks`."""
    if isinstance(value, dict):
        return value | {key: _filled(value.get(key), each) for key, each in blanks.items()}
    if isinstance(value, list):
        return [*map(_filled, value, blanks), *value[len(blanks) :]]
    return blanks if value is None else value


def _known(value: Any) -> Any:
    """Leaves out what a preview cannot know."""
    if isinstance(value, dict):
        return {key: _known(item) for key, item in value.items() if item not in _UNKNOWNS}
    return [_known(item) for item in value if item not in _UNKNOWNS] if isinstance(value, list) else value


def _ignore(message: str) -> None:
    pass
