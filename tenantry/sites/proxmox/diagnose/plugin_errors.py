"""Remedies for the errors of Pulumi's Proxmox plugin, which say what failed but not why."""

import re

_STORAGE_LOCK = r"cfs-lock 'storage-.*got lock request timeout|pve-storage-\S+ - got timeout"
_SLOW_FACTORY = r"URL metadata.*HTTP 596"

# Proxmox does nothing without its lock, and the Image Factory goes on building.
TRANSIENT = (r"got lock request timeout", r"can't lock file \S+ - got timeout", _SLOW_FACTORY)

_REMEDIES = {
    _STORAGE_LOCK: "The storage is too busy. Lower the site's `limits.diskWorkPerStorage`, and run again.",
    r"user\.cfg.*File too large": (
        "Proxmox's user.cfg is full, at 1 MiB. Delete unused users, pools or ACLs, or destroy a tenant."
    ),
    r"403.*\(/vms/\d+, VM\.Audit\)|qemu-server/\d+\.conf' does not exist": (
        "If the VM was deleted or migrated by hand, run again with --refresh."
    ),
    r"could not find a free device|PCI device .* already in use": (
        "A guest that Tenantry cannot see has the PCI device. Stop that guest, or take the device out of the "
        "resource mapping and name this node in `retired`."
    ),
    r"PCI device mapping invalid": (
        "The host's hardware no longer matches the mapping. Choose its devices again, in Datacenter > "
        "Resource Mappings."
    ),
    r"\(/mapping/pci/\S+, Mapping\.Use\)|\(/sdn/zones/\S+, SDN\.Use\)": (
        "Taking a device or a NIC from a VM needs the same privilege as giving it. Grant the provisioner "
        "that privilege again until no VM has it."
    ),
    r"HTTP 59[56]": "The VM's host is offline. Run again when it is back.",
}


def remedies(failure: str) -> list[str]:
    # A slow factory's 596 says nothing about the host.
    rest, is_slow = re.subn(_SLOW_FACTORY, "", failure)
    building = ["The Image Factory may still be building the image. Run again."] if is_slow else []
    return [*building, *(remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, rest))]
