"""Undoes edits by hand to what confines a tenant.

Pulumi's plugin compares only what the program declares. It misses an added key, and a rule that was added to
the end of a list, which is how a policy or a role is usually widened.
"""

from ipaddress import IPv4Address

from tenantry.clients.waiting import Progress
from tenantry.sites.kubevirt.api.client import HostCluster
from tenantry.sites.kubevirt.api.snapshots import read_contents
from tenantry.sites.kubevirt.diagnose.alterations import differing
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import is_own, name_in

# A binding's role cannot be edited. The plugin sees another one, and makes the binding again.
_LEFT_ALONE = ("metadata", "roleRef")


def undo_edits(
    api: HostCluster, tenant: KubeVirtTenant, endpoint: IPv4Address | None, progress: Progress
) -> None:
    for wanted, live in differing(tenant, read_contents(api, tenant.name), endpoint):
        if live and is_own(live, tenant.name):
            progress(f"putting {wanted['kind']} {name_in(wanted)} back as the files say")
            api.rewrite(live, {key: value for key, value in wanted.items() if key not in _LEFT_ALONE})
