"""The settings in force: those that a cluster was last given, as far as a change to them can disrupt it.

They are kept as the files wrote them, so they hold references and no secret, and every later version reads
them as it reads the files. A field counts as disruptive unless it is listed here, so a new one fails safe.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from tenantry.fleet.errors import TenantryError
from tenantry.fleet.loading.validation import validate
from tenantry.fleet.schema.fleet_file import Management
from tenantry.fleet.schema.hosting import Hosting
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.schema.tenant_file import CONTROL_PLANE, ClusterSettings, Nodes, TenantFile
from tenantry.fleet.schema.values import source_text
from tenantry.fleet.tenant import Tenant

FORMAT = 1

# The fields of a tenant, and of a pool, whose change reboots and replaces no node.
IMMEDIATE_FIELDS = frozenset(
    {
        *("api_version", "tags", "quota", "access", "rotation", "endpoint_names", "firewall"),
        *("ccm", "csi", "add_ons", "cilium", "load_balancer", "metallb", "listeners"),
        *("dns", "ntp", "registry_mirrors", "registries"),
        # A change to these is refused, and that need not wait.
        *("id", "site", "pod_subnet", "service_subnet", "cni"),
    }
)
IMMEDIATE_POOL_FIELDS = frozenset(
    {"labels", "annotations", "taints", "max_unavailable", "schedulable", "hosts", "hosted"}
)
# The keys of `management.hosting` whose change restarts a hosted etcd's members.
HOSTING_KEYS = ("image", "images", "nodeSelector", "tolerations", "volumeSize")
# A network's rules are applied to running machines, so they are no part of what is stored of it.
_RULES = "firewall"

M = TypeVar("M", bound=BaseModel)
Written = dict[str, Any]


class InvalidSettingsError(Exception):
    """The stored settings no longer make a tenant together with today's files."""


class InForce(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal[1] = 1
    # From the tenant's file, with every pool in full.
    tenant: Written
    # From fleet.yaml.
    defaults: Written
    # The value of each of the site's `reboot_keys`, or None if it is not set.
    site: Written
    # For a hosted tenant, the value of each of the `HOSTING_KEYS`, or None if it is not set.
    hosting: Written = {}

    @classmethod
    def of(cls, tenant: Tenant[SiteSettings]) -> Self:
        """Returns what the tenant's files would put in force."""
        written, fleet = tenant.document.data, tenant.fleet_document.data
        pools = {
            name: _written(pool, written_pool(written, name), immediate=())
            for name, pool in tenant.pools.items()
        }
        own = _written(tenant.spec, written, {*IMMEDIATE_FIELDS, "control_plane", "pools"})
        hosting = {}
        if tenant.is_hosted:
            own["controlPlane"] = _written(
                tenant.spec.control_plane, written_pool(written, CONTROL_PLANE), ()
            )
            hosting = {key: _spelt_out(_written_hosting(tenant).get(key)) for key in HOSTING_KEYS}
        return cls(
            hosting=hosting,
            tenant=with_pools(own, pools),
            defaults=_written(tenant.fleet.defaults, fleet.get("defaults") or {}, IMMEDIATE_FIELDS),
            site=site_values(tenant, pools),
        )

    @classmethod
    def decode(cls, text: str) -> Self:
        stored = json.loads(text)
        if stored["format"] > FORMAT:
            raise TenantryError("This stack was last changed by a newer Tenantry. Upgrade this one.")
        return cls.model_validate(stored)

    def encode(self) -> str:
        return json.dumps({key: value for key, value in self if value or key != "hosting"})

    def applied_to(self, tenant: Tenant[SiteSettings]) -> Tenant[SiteSettings]:
        """Returns the tenant with these settings in place of its files'. The immediate ones stay."""
        try:
            spec = TenantFile.model_validate({**self.tenant, "id": tenant.spec.id, "site": tenant.spec.site})
            defaults = ClusterSettings.model_validate(self.defaults)
            management = self._management_of(tenant)
        except ValidationError:
            raise InvalidSettingsError from None
        return replace(
            tenant,
            spec=_with_immediate_fields(spec, tenant.spec),
            fleet=tenant.fleet.model_copy(
                update={
                    "defaults": _with_immediate_fields(defaults, tenant.fleet.defaults),
                    "management": management,
                }
            ),
            site=self._site_of(tenant),
            cache={},
        )

    def _management_of(self, tenant: Tenant[SiteSettings]) -> Management | None:
        management = tenant.fleet.management
        if not (self.hosting and management and management.hosting):
            return management
        hosting = Hosting.model_validate({**_written_hosting(tenant), **self.hosting})
        return management.model_copy(update={"hosting": hosting})

    def _site_of(self, tenant: Tenant[SiteSettings]) -> SiteSettings:
        written = data = _written_site(tenant)
        for key, value in self.site.items():
            path = key.split(".")
            if value != _site_value(data, path):
                rules = _value_at(data, [*path, _RULES])
                data = _with_value(data, path, {**(value or {}), _RULES: rules} if rules else value)
        if data is written:
            return tenant.site
        result = validate(type(tenant.site), tenant.fleet_document, data)
        if result.findings or result.model is None:
            raise InvalidSettingsError
        return result.model


def site_values(tenant: Tenant[SiteSettings], pools: Mapping[str, Written]) -> Written:
    """Returns what fleet.yaml has for each of the site's `reboot_keys` that bears on these pools."""
    networks = sorted({name for pool in pools.values() for name in pool.get("networks", ())})
    patterns = (each.format(tenant=tenant.name) for each in tenant.site.reboot_keys)
    keys = (each.replace("*", name) for each in patterns for name in (networks if "*" in each else [""]))
    return {key: _site_value(_written_site(tenant), key.split(".")) for key in keys}


def written_pool(tenant: Mapping[str, Any], name: str) -> Written:
    """Returns one pool of a tenant's settings as they are written."""
    path = ["controlPlane"] if name == CONTROL_PLANE else ["pools", name]
    return dict(_value_at(tenant, path) or {})


def with_pools(tenant: Written, pools: Mapping[str, Written]) -> Written:
    workers = {name: pool for name, pool in pools.items() if name != CONTROL_PLANE}
    # A hosted control plane is no pool, so it stays as `tenant` has it.
    control_plane = {"controlPlane": pools[CONTROL_PLANE]} if CONTROL_PLANE in pools else {}
    return {**tenant, **control_plane, "pools": workers}


def _written(model: ClusterSettings | Nodes, data: Mapping[str, Any], immediate: Collection[str]) -> Written:
    keys = (str(field.alias) for name, field in type(model).model_fields.items() if name not in immediate)
    found = {key: _spelt_out(data[key]) for key in keys if key != "patches" and data.get(key) is not None}
    # These come from the model, which has read any that are text or are in files of their own.
    return found | ({"patches": list(model.patches)} if model.patches else {})


def _written_site(tenant: Tenant[SiteSettings]) -> Written:
    return dict(tenant.fleet_document.data["sites"][tenant.spec.site])


def _written_hosting(tenant: Tenant[SiteSettings]) -> Written:
    return dict(tenant.fleet_document.data["management"]["hosting"])


def _site_value(site: Written, path: Sequence[str]) -> Any:
    value = _spelt_out(_value_at(site, path))
    return {key: each for key, each in value.items() if key != _RULES} if isinstance(value, dict) else value


def _spelt_out(value: Any) -> Any:
    """Turns into text each number that JSON would spell in another way, such as the label 1.10."""
    if isinstance(value, dict):
        return {key: _spelt_out(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_spelt_out, value))
    is_respelt = isinstance(value, int | float) and source_text(value) != json.dumps(value)
    return source_text(value) if is_respelt else value


def _with_immediate_fields(stored: M, current: M) -> M:
    return stored.model_copy(
        update={name: getattr(current, name) for name in current.model_fields_set & IMMEDIATE_FIELDS}
    )


def _value_at(data: Any, path: Sequence[str]) -> Any:
    for step in path:
        data = _as_mapping(data).get(step)
    return data


def _with_value(data: Any, path: Sequence[str], value: Any) -> Any:
    """Returns a copy with the value at this path. To the files' models, None means that it is not set."""
    if not path:
        return value
    mapping = _as_mapping(data)
    return {**mapping, path[0]: _with_value(mapping.get(path[0]), path[1:], value)}


def _as_mapping(data: Any) -> Mapping[str, Any]:
    """A grant may be a name, or a list of names, where each could also have settings of its own."""
    if isinstance(data, str | list):
        return {str(name): {} for name in (data if isinstance(data, list) else [data])}
    return data if isinstance(data, Mapping) else {}
