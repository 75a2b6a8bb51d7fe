"""What a cloud's root admin does once, and what an operator supplies for each tenant."""

import shlex
from collections.abc import Iterator, Sequence

from tenantry.fleet.plan.cluster import API_PORT, TALOS_PORT
from tenantry.fleet.plan.prerequisites import Prerequisite, outside_services
from tenantry.sites.cloudstack.plan import firewall, roles
from tenantry.sites.cloudstack.plan.model import CloudStackTenant, project_of
from tenantry.sites.cloudstack.settings import CloudStackSettings

_HEAD = """\
#!/bin/sh
# Run this once, with CloudMonkey (cmk) set up as a root admin.
# It makes the domain tenantry, five roles, and two domain admins, whose keys it prints.
# It changes no global setting. Talos comes from an Image Factory, and the public one redirects each download:
#   cmk update configuration name=store.download.follow.redirects value=true
set -eu
call() { cmk -o json "$@"; }
id_in() { sed -n 's/.*"id": *"\\([^"]*\\)".*/\\1/p' | grep .; }

# role NAME TYPE COMMAND... makes a role that allows these commands and no others, and prints its id.
role() {
  id=$(call createRole name="$1" type="$2" | id_in)
  shift 2
  for command in "$@"; do
    call createRolePermission roleid="$id" rule="$command" permission=allow >/dev/null
  done
  call createRolePermission roleid="$id" rule='*' permission=deny >/dev/null
  echo "$id"
}

# admin NAME ROLE_ID makes a domain admin, and prints its keys. Nobody learns its password.
admin() {
  call createAccount domainid="$domain" roleid="$2" username="$1" firstname=Tenantry lastname="$1" \\
    email="$1@tenantry.invalid" password="Aa1-$(od -An -N24 -tx1 /dev/urandom | tr -d ' \\n')" >/dev/null
  user=$(call listUsers domainid="$domain" account="$1" | id_in)
  call registerUserKeys id="$user"
}

domain=$(call createDomain name=tenantry | id_in)
"""
_COMMANDS_PER_LINE = 4


def site_setup_script(site: CloudStackSettings) -> str:
    lines = [
        _HEAD,
        "# Each tenant's controllers get accounts with these roles.",
        *(f"{_role(name, 'User', commands)} >/dev/null" for name, commands in roles.CONTROLLERS.items()),
        "",
        f"operator=$({_role('operator', 'DomainAdmin', roles.OPERATOR)})",
        f"echo {shlex.quote(f'Put these in {site.api_key} and {site.secret_key}:')}",
        'admin tenantry "$operator"',
        "# By default, an account can own ten projects. The domain's own limits are for you to choose.",
        'call updateResourceLimit domainid="$domain" account=tenantry resourcetype=5 max=-1 >/dev/null',
        "",
        f"preview=$({_role('preview', 'DomainAdmin', roles.PREVIEW)})",
        "echo 'These only read, for pull requests: CLOUDSTACK_PREVIEW_KEY and CLOUDSTACK_PREVIEW_SECRET'",
        'admin tenantry-preview "$preview"',
    ]
    return "".join(f"{line}\n" for line in lines)


def _role(name: str, account_type: str, commands: Sequence[str]) -> str:
    rows = (commands[at : at + _COMMANDS_PER_LINE] for at in range(0, len(commands), _COMMANDS_PER_LINE))
    return " \\\n  ".join([f"role {roles.role_name(name)} {account_type}", *map(" ".join, rows)])


def tenant_prerequisites(tenant: CloudStackTenant) -> list[Prerequisite]:
    site = tenant.site
    if tenant.is_hosted:
        ports = "{}-{}, one for each worker. It".format(*firewall.talos_ports(tenant))
    else:
        ports = f"{TALOS_PORT} and {API_PORT}, and the management cluster's pods dial it on {API_PORT}. Both"
    routes = (
        f"the runner dials the tenant's public address on TCP ports {ports} must go out from within "
        f"`adminNetworks` ({', '.join(map(str, site.admin_networks))})."
    )
    if tenant.has_csi:
        routes += f" The CSI node plugin dials {site.endpoint} from the tenant's network, without a proxy."
    return [
        *_existing_project(tenant),
        Prerequisite(
            "Templates",
            f"the secondary storage VM of {site.zone} downloads Talos from {site.image_factory}. If that "
            "redirects, as the public one does, store.download.follow.redirects must be on.",
        ),
        Prerequisite("Routes", routes),
        *outside_services(tenant, "the network's virtual router"),
    ]


def _existing_project(tenant: CloudStackTenant) -> Iterator[Prerequisite]:
    if not (project := project_of(tenant)):
        return
    yield Prerequisite(
        "Project", f"{project} must exist, hold nothing of anyone else's, and have the operator as a member."
    )
    for role in roles.key_roles(tenant):
        yield Prerequisite(
            f"The {role} key",
            f"it must be that of an ordinary user who is a member of {project} alone, and whose role allows "
            f"{', '.join(roles.CONTROLLERS[role])} and then denies *.",
        )
