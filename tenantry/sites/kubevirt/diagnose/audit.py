"""Says what a tenant's VMs and controllers can reach in the host cluster."""

from collections.abc import Iterable, Iterator, Sequence
from ipaddress import IPv4Address

from tenantry.fleet.findings import AccessEntry, Finding, failed, failures, ok, warning
from tenantry.sites.kubevirt.diagnose.alterations import altered
from tenantry.sites.kubevirt.plan import access, boundary, objects, ownership
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import Json, name_in, namespace_of
from tenantry.sites.kubevirt.plan.snapshot import Contents
from tenantry.sites.reports import Audit

_CODES = {objects.POLICY: "not-isolated", objects.QUOTA: "quota-changed"}


def audit_tenant(
    tenant: KubeVirtTenant, contents: Contents, bindings: Sequence[Json], endpoint: IPv4Address | None
) -> Audit:
    """`bindings` are all RoleBindings and ClusterRoleBindings of the host cluster."""
    found = [*ownership.check_namespace(contents), *ownership.check_names(contents)]
    if contents.record is None:
        return Audit(found or [ok("not-live", "it is not on its site yet")])
    repair = f"tenantry up {tenant.name} --refresh"
    found += [
        failed(_CODES.get(kind, "role-wrong"), text, repair)
        for kind, text in altered(tenant, contents, endpoint)
    ]
    found += [*_check_policies(contents), *_check_services(contents), *_check_bindings(tenant.name, bindings)]
    if not failures(found):
        namespace = namespace_of(tenant.name)
        found.append(
            ok("isolated", f"its NetworkPolicies are in place, and its controllers reach only {namespace}")
        )
    return Audit(found, list(_reach(contents)), is_live=True)


def _check_policies(contents: Contents) -> Iterator[Finding]:
    """Policies add up, so any other one may open the namespace."""
    for name in sorted(contents.every(objects.POLICY).keys() - {boundary.ISOLATION, boundary.CONTROL_PLANE}):
        yield failed(
            "not-isolated",
            f"NetworkPolicy {name} is not Tenantry's, and may let more through; use the site's `reachable`",
            f"kubectl -n {namespace_of(contents.tenant)} delete networkpolicy {name}",
        )


def _check_services(contents: Contents) -> Iterator[Finding]:
    for name, service in sorted(contents.load_balancers.items()):
        if claimed := service["spec"].get("externalIPs") or service["spec"].get("loadBalancerIP"):
            yield failed(
                "address-claimed",
                f"its Service {name} has chosen {claimed}, and may draw another's traffic",
                f"kubectl -n {namespace_of(contents.tenant)} delete service {name}",
            )


def _check_bindings(tenant: str, bindings: Iterable[Json]) -> Iterator[Finding]:
    namespace = namespace_of(tenant)
    for binding in bindings:
        name, place = name_in(binding), binding["metadata"].get("namespace", "")
        title = f"{binding['kind']} {place}/{name}" if place else f"{binding['kind']} {name}"
        if place == namespace and name in (*access.RULES, objects.PROVISIONER_BINDING):
            continue
        if any(_is_a_controller(each, namespace, place) for each in binding.get("subjects") or ()):
            yield failed("role-wrong", f"{title} gives its controllers more rights; delete that")
        elif place == namespace:
            yield warning("foreign-access", f"{title} lets others into its namespace")


def _is_a_controller(subject: Json, namespace: str, binding_namespace: str) -> bool:
    if subject["kind"] == "ServiceAccount":
        return subject["name"] in access.RULES and subject.get("namespace", binding_namespace) == namespace
    users = (f"system:serviceaccount:{namespace}:{role}" for role in access.RULES)
    return subject["name"] in (f"system:serviceaccounts:{namespace}", *users)


def _reach(contents: Contents) -> Iterator[AccessEntry]:
    namespace = namespace_of(contents.tenant)
    for name, role in sorted(contents.own(objects.ROLE).items()):
        for rule in role.get("rules") or ():
            paths = tuple(f"{namespace}/{each}" for each in rule.get("resources", ()))
            yield AccessEntry(f"ServiceAccount {name}", paths, tuple(rule["verbs"]))
