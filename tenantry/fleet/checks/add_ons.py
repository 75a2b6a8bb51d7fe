"""Checks a tenant's add-ons and `access` against the rest of its settings."""

from collections.abc import Iterator

from tenantry.fleet.findings import Finding, Location, invalid_field
from tenantry.fleet.plan import helm_values, installations, manifests
from tenantry.fleet.schema.site import SiteSettings
from tenantry.fleet.secret_references import names_in
from tenantry.fleet.suggestions import suggestion
from tenantry.fleet.tenant import Tenant
from tenantry.sites.controllers import controllers_of


def check_add_ons(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    known = installations.repositories(tenant)
    controllers = controllers_of(tenant).tenant_releases
    taken = installations.reserved_names(tenant) | {name for _, name in controllers}
    for name, add_on in tenant.settings.add_ons.items():
        if name in taken:
            yield invalid_field(
                ("addOns", name), "one of Tenantry's own releases has this name; choose another"
            )
        if add_on.repository and add_on.repository not in known:
            problem = f"fleet.yaml's `chartRepositories` has no {add_on.repository!r}"
            yield invalid_field(
                ("addOns", name, "repository"), f"{problem}; {suggestion(add_on.repository, known)}"
            )
    if tenant.spec.cilium.model_fields_set and tenant.settings.cni != "cilium":
        yield invalid_field(("cilium",), "has no effect without `cni: cilium`; add that, or remove this")
    yield from _check_pod_security(tenant)
    yield from _check_secrets_can_be_sent(tenant)


def check_access(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    access = tenant.settings.access
    for field, people in (("admins", access.admins), ("viewers", access.viewers)):
        if access.oidc is None and any(each.group for each in people):
            yield invalid_field(
                ("access", field), "a group comes from an identity provider; add `access.oidc`"
            )


def add_on_warnings(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    """Yields findings that have their file and line."""
    for name, add_on in tenant.settings.add_ons.items():
        is_own = name in tenant.spec.add_ons
        document, top = (tenant.document, ()) if is_own else (tenant.fleet_document, ("defaults",))
        for index, manifest in enumerate(add_on.manifests):
            if manifests.metadata_of(manifest, "labels").get(manifests.MANAGED_BY_LABEL, "Helm") != "Helm":
                yield document.finding(
                    (
                        *top,
                        "addOns",
                        name,
                        "manifests",
                        index,
                        "metadata",
                        "labels",
                        manifests.MANAGED_BY_LABEL,
                    ),
                    "the object gets the value Helm here, since Helm installs it; remove this label",
                )


def _check_pod_security(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    """A namespace has one level, whichever add-ons are in it or hold it."""
    add_ons = tenant.settings.add_ons
    set_by: dict[str, str] = {}
    for name, add_on in add_ons.items():
        if not add_on.pod_security:
            continue
        namespace, at = installations.namespace_of(name, add_on), ("addOns", name, "podSecurity")
        first = set_by.setdefault(namespace, name)
        if namespace == installations.SYSTEM_NAMESPACE and add_on.pod_security != "privileged":
            yield invalid_field(
                at, f"Talos exempts {namespace} from Pod Security; choose another `namespace`"
            )
        elif (level := add_ons[first].pod_security) != add_on.pod_security:
            yield invalid_field(
                at, f"add-on {first} makes namespace {namespace} {level}; give both one level"
            )
    for name, add_on in add_ons.items():
        for index, manifest in enumerate(add_on.manifests):
            if manifests.is_namespace(manifest) and (other := set_by.get(manifests.name_of(manifest))):
                level = add_ons[other].pod_security
                if (
                    manifests.metadata_of(manifest, "labels").get(manifests.POD_SECURITY_LABEL, level)
                    != level
                ):
                    yield invalid_field(
                        ("addOns", name, "manifests", index),
                        f"`podSecurity` of add-on {other} makes this namespace {level}; "
                        f"remove that, or the label {manifests.POD_SECURITY_LABEL}",
                    )


def _check_secrets_can_be_sent(tenant: Tenant[SiteSettings]) -> Iterator[Finding]:
    settings = tenant.settings
    charts: dict[Location, helm_values.Values] = {
        ("cilium", "values"): settings.cilium.values,
        ("metallb", "values"): settings.metallb.values,
        **{("addOns", name, "values"): each.values for name, each in settings.add_ons.items()},
    }
    for at, values in charts.items():
        for location, value in helm_values.embedded_places(values, at):
            if names_in(value):
                yield invalid_field(
                    location,
                    "this has a key whose value is null, or a word that is special to Pulumi, so it would "
                    "reach Helm by a file, where a secret is never put; remove that, or the {$secret: NAME}",
                )
