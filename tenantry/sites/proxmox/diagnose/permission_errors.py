"""Names the privilege behind a 403. Proxmox names it itself, except where any of several would do."""

import re

from tenantry.sites.proxmox.plan import access

_NAMED = re.compile(r"Permission check failed \((/[^,\s]*), ([\w.|]+)\)")
# By the request, or by what the plugin says that it was doing.
_UNNAMED = {
    r"POST /nodes/[^/]+/qemu$|creating VM": ("VM.Allocate", "/pool/{pool}"),
    r"download-url|query-url-metadata|(?i:download|url metadata)": ("Sys.AccessNetwork", "/nodes"),
    r"GET /nodes/[^/]+/qemu/": ("VM.Audit", "/pool/{pool}"),
    r"/access/users": ("User.Modify", access.USERS.path),
}


def missing_privilege(text: str, tenant: str | None = None) -> str | None:
    """Returns the missing privilege, such as "VM.Audit on /vms/100".

    `text` has the request and Proxmox's answer.
    """
    if found := _NAMED.search(text):
        return f"{found[2].replace('|', ' or ')} on {found[1]}"
    for pattern, (privilege, path) in _UNNAMED.items():
        if re.search(pattern, text, re.MULTILINE):
            return (
                f"{privilege} on {path.format(pool=access.pool_id(tenant) if tenant else access.PARENT_POOL)}"
            )
    return None
