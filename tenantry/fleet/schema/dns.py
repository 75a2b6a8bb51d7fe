"""`dnsZones` in fleet.yaml: the domains under which tenants get their names."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.alias_generators import to_camel

from tenantry.fleet.schema.secrets import Grantees
from tenantry.fleet.schema.values import (
    DNS_LABEL,
    ApiUrl,
    HostName,
    Model,
    Port,
    SecretRef,
    Text,
    Whole,
    matching,
)

# The label of a tenant's API, beside those of its listeners.
API_LABEL = "api"

_REQUIRED = {"cloudflare": ("token",), "rfc2136": ("server", "key_name", "secret")}
_OPTIONAL = {"cloudflare": ("endpoint",), "rfc2136": ("port", "algorithm")}


def _plain(name: str) -> str:
    return name.lower().removesuffix(".")


def _each_domain_once(zones: Any) -> Any:
    domains = [_plain(str(each)) for each in zones] if isinstance(zones, dict) else []
    if repeated := [each for each in domains if domains.count(each) > 1]:
        raise ValueError(f"names {repeated[0]} twice; keep one entry")
    return zones


KeyName = Annotated[
    Text, matching(r"(?!.{254})[-_A-Za-z0-9]{1,63}(\.[-_A-Za-z0-9]{1,63})*\.?", "a TSIG key's name")
]
# A name has 253 characters at most, and a tenant's name and a listener's label come before this.
ZoneName = Annotated[
    Text,
    AfterValidator(_plain),
    matching(rf"(?!.{{167}}){DNS_LABEL}(\.{DNS_LABEL})+", "a domain such as k8s.example.com"),
]


class DnsZone(Model):
    kind: Literal["cloudflare", "rfc2136"]
    tenants: Grantees = "all"
    ttl: Annotated[Whole, Field(ge=60, le=86400)] = 300

    token: SecretRef | None = None
    endpoint: ApiUrl = "https://api.cloudflare.com/client/v4"

    server: HostName | None = None
    port: Port = 53
    key_name: KeyName | None = None
    algorithm: Literal["hmac-sha256", "hmac-sha384", "hmac-sha512"] = "hmac-sha256"
    secret: SecretRef | None = None

    @model_validator(mode="after")
    def _has_the_fields_of_its_kind(self) -> Self:
        if missing := [each for each in _REQUIRED[self.kind] if getattr(self, each) is None]:
            raise ValueError(f"a zone of kind {self.kind} needs `{to_camel(missing[0])}`; add it")
        if foreign := sorted(self.model_fields_set - {"kind", "tenants", "ttl", *self._own_fields}):
            raise ValueError(f"a zone of kind {self.kind} has no `{to_camel(foreign[0])}`; remove it")
        return self

    @property
    def _own_fields(self) -> tuple[str, ...]:
        return *_REQUIRED[self.kind], *_OPTIONAL[self.kind]

    @property
    def credential(self) -> SecretRef:
        reference = self.token or self.secret
        assert reference, "each kind requires one"
        return reference

    def covers(self, tenant: str) -> bool:
        return self.tenants == "all" or tenant in self.tenants

    def connection(self, name: str) -> dict[str, Any]:
        """Returns how to reach the zone. The state stores it, so it names a variable and never a path."""
        fields = {each: getattr(self, each) for each in self._own_fields if each not in ("token", "secret")}
        return {"kind": self.kind, "domain": name, "variable": self.variable(name), **fields}

    def variable(self, name: str) -> str:
        """Returns the variable in which Pulumi's processes find the credential."""
        domain = name.replace("-", "__").replace(".", "_")
        # With the kind in it, a state from before a change of kind sends the new credential nowhere.
        return self.credential.env or f"TENANTRY_DNS_{self.kind}_{domain}".upper()


DnsZones = Annotated[dict[ZoneName, DnsZone], Field(max_length=16), BeforeValidator(_each_domain_once)]
