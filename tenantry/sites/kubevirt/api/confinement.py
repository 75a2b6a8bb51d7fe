"""Undoes edits by hand to what confines a tenant.

Pulumi's plugin compares only what the program declares. It misses an added key, and a rule that was added to
the end of a list, which is how a policy or a role is usually widened.

A difference does not prove an edit by hand, so no warning claims one. The plugin applies the controllers'
roles later in the run, and it skips what its state takes for current, as after a killed run and a revert.
"""

from ipaddress import IPv4Address

from tenantry.clients.waiting import WARNING, Progress
from tenantry.sites.kubevirt.api.client import HostCluster
from tenantry.sites.kubevirt.api.snapshots import read_contents
from tenantry.sites.kubevirt.diagnose.alterations import differing
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import is_own, name_in


def undo_edits(
    api: HostCluster, tenant: KubeVirtTenant, endpoint: IPv4Address | None, progress: Progress
) -> None:
    for wanted, live in differing(tenant, read_contents(api, tenant.name), endpoint):
        if not (live and is_own(live, tenant.name)):
            continue
        subject = f"{WARNING}{wanted['kind']} {name_in(wanted)}"
        # A binding's role cannot be edited. A refresh sees another one, and the binding is made again.
        if live.get("roleRef") != wanted.get("roleRef"):
            progress(f"{subject} is bound to another role. Run: tenantry up {tenant.name} --refresh")
        else:
            api.rewrite(live, {key: value for key, value in wanted.items() if key != "metadata"})
            progress(f"{subject} was not as the files say, and has been rewritten")
