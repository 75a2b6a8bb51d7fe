"""Remedies for the errors of Pulumi's Proxmox plugin, which say what failed but not why."""

import re

_REMEDIES = {
    r"403.*\(/vms/\d+, VM\.Audit\)|qemu-server/\d+\.conf' does not exist": (
        "If the VM was deleted or migrated by hand, run again with --refresh."
    ),
    r"HTTP 59[56]": "The VM's host is offline. Run again when it is back.",
}


def remedies(failure: str) -> list[str]:
    return [remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, failure)]
