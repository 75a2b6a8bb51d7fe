"""Judges what a tenant's keys can reach, and who can reach its VMs.

The controllers act on what the tenant writes in its cluster, and the node plugin's key is in its hands. So
whatever a key reaches is within the tenant's reach.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address

from tenantry.fleet.findings import Finding, failed, ok, unverified, warning
from tenantry.sites.cloud.plan.firewall import open_to_anyone
from tenantry.sites.cloud.settings import ANYWHERE
from tenantry.sites.cloudstack.diagnose import network_drift
from tenantry.sites.cloudstack.plan.model import CloudStackTenant
from tenantry.sites.cloudstack.plan.roles import CONTROLLERS, role_name
from tenantry.sites.cloudstack.plan.snapshot import AccountType, Caller, Holdings

# A rule of a role: a pattern for commands, and `allow` or `deny`.
RoleRule = tuple[str, str]


@dataclass(frozen=True, kw_only=True)
class AccountFacts:
    """What a domain admin reads of a controller's account."""

    type: AccountType
    # In their order. None if the operator may not read them.
    rules: Sequence[RoleRule] | None
    projects: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class KeyFacts:
    """What calls with a controller's own key show, none of which changes anything."""

    role: str
    # None in an existing project, whose accounts are not the operator's to read.
    account: AccountFacts | None
    # The commands beyond its role's that CloudStack carried out.
    unrefused: Sequence[str] = ()
    # The VMs outside the tenant's project that it was shown, and those inside whose Talos config it got.
    foreign_vms: Sequence[str] = ()
    readable_configs: Sequence[str] = ()


def check_secret_keys(caller: Caller) -> Iterator[Finding]:
    """An ordinary user is shown no other account's users."""
    if caller.is_shown_secret_keys and caller.type != "user":
        yield failed(
            "secret-keys-listed",
            "CloudStack lists users with their secret keys, so the preview's key can read the operator's; "
            "have a root admin run this, and then replace the operator's keys",
            "cmk update configuration name=use.secret.key.in.response value=false",
        )


def check_role(role: str, rules: Sequence[RoleRule] | None) -> Iterator[Finding]:
    """Rules are tried in order, and a command that matches none may be allowed by its own default."""
    name = role_name(role)
    if rules is None:
        yield unverified(
            "not-checked", f"the rules of {name}, since the operator may not call listRolePermissions"
        )
        return
    ends = ("*", "deny") in rules
    counted = rules[: rules.index(("*", "deny"))] if ends else rules
    allowed = {pattern for pattern, permission in counted if permission == "allow"}
    problems = [f"allows {each}" for each in sorted(allowed - {*CONTROLLERS[role]})]
    problems += [] if ends else ["does not end by denying *"]
    if problems:
        yield failed(
            "role-wrong",
            f"the role {name} {', and '.join(problems)}; make it as `tenantry site-setup` does",
        )
    elif lacks := sorted({*CONTROLLERS[role]} - allowed):
        yield warning(
            "role-wrong", f"the role {name} lacks {', '.join(lacks)}; make it as `tenantry site-setup` does"
        )


def check_key(tenant: str, project: str, facts: KeyFacts) -> list[Finding]:
    key = f"the {facts.role} key"
    found: list[Finding] = []
    if account := facts.account:
        found += check_role(facts.role, account.rules)
        if account.type != "user":
            found.append(failed("key-too-wide", f"{key} is that of an admin; give its account a user's role"))
        if others := sorted({*account.projects} - {project}):
            message = f"the account of {key} is also a member of {', '.join(others)}; take it out of there"
            found.append(failed("key-too-wide", message))
    else:
        found.append(
            warning(
                "role-unread", f"{key} was judged by its calls alone, since its role is not the operator's"
            )
        )
    if facts.unrefused:
        message = f"{key} may call {', '.join(facts.unrefused)}; end its role with a rule that denies *"
        found.append(failed("key-too-wide", message))
    if facts.foreign_vms:
        message = (
            f"{key} sees {', '.join(facts.foreign_vms)}, outside {project}; give it an account of its own"
        )
        found.append(failed("key-too-wide", message))
    if facts.readable_configs:
        message = (
            f"{key} can read the first Talos config of {', '.join(facts.readable_configs)}, until a run ends"
        )
        found.append(failed("user-data-readable", message, f"tenantry up {tenant} --refresh"))
    commands = ", ".join(CONTROLLERS[facts.role])
    return found or [
        ok("key", f"{key} can call only {commands}, only in {project}, and gets no Talos config")
    ]


def check_project(tenant: CloudStackTenant, holdings: Holdings) -> list[Finding]:
    strangers = [
        failed(
            "foreign-object",
            f"its keys reach the VM {each.name} (id {each.id}), which lacks its mark; move that to "
            "another project",
        )
        for each in holdings.vms
        if each.owner != tenant.name and not each.is_defunct
    ]
    return strangers or [ok("project", "its project holds no VM but its own")]


def check_firewalls(
    tenant: CloudStackTenant, holdings: Holdings, hosted: IPv4Address | None = None
) -> list[Finding]:
    found = [*_openings(tenant, holdings, hosted)] or [
        ok("firewall", "its VMs are on its own network alone, whose firewall allows only what the files do")
    ]
    if ANYWHERE in tenant.site.admin_networks:
        found.append(open_to_anyone(tenant))
    return found


def _openings(tenant: CloudStackTenant, holdings: Holdings, hosted: IPv4Address | None) -> Iterator[Finding]:
    if (network := holdings.network_of(tenant.name)) is None:
        return
    for title, live, wanted in network_drift.firewalls(tenant, holdings, hosted):
        for rule in (each for each in live if each not in wanted):
            message = f"{title} has the rule {rule}, which the files lack"
            yield failed("firewall-changed", message, f"tenantry up {tenant.name} --refresh")
    for each in holdings.addresses:
        if each.network_id == network.id and each.listener is None and holdings.firewalls.get(each.id):
            message = f"its network also has the address {each.address}, with open ports; release that"
            yield failed("firewall-changed", message)
    for vm in holdings.vms_of(tenant.name).values():
        if {*vm.network_ids} != {network.id}:
            yield failed("firewall-off", f"the VM {vm.name} is also on another network; remove that NIC")
