"""What is plugged into a VM, and who can open a connection to whom.

A router joins every network, so only VMs' firewalls say no.
"""

from ipaddress import ip_address
from urllib.parse import unquote

from tenantry.sandbox.devices import Devices, Disk, Nic
from tenantry.sandbox.sites.proxmox.model.datacenter import Datacenter
from tenantry.sandbox.sites.proxmox.model.firewall import Firewall, Packet
from tenantry.sandbox.sites.proxmox.model.guests import Vm, properties


def address_of(vm: Vm) -> str:
    address = properties(vm.config.get("ipconfig0", "")).get("ip", "")
    return address.partition("/")[0] if "/" in address else ""


def vm_at(site: Datacenter, address: str) -> Vm | None:
    return next((vm for vm in site.vms.values() if address_of(vm) == address), None)


def devices_of(site: Datacenter, vm: Vm) -> Devices:
    """Returns the disks and NICs that the VM has at this moment."""
    order = properties(vm.config.get("boot", "")).get("order", "").split(";")
    disks = (
        Disk(
            key,
            drive["file"],
            site.stores.volume(drive["file"], vm.host).size,
            unquote(drive.get("serial", "")),
            drive.get("wwn", ""),
            is_system=key == order[0],
        )
        for key, drive in sorted(vm.drives.items(), key=lambda each: (len(each[0]), each[0]))
        if key.startswith(("scsi", "virtio", "sata")) and drive.get("media") != "cdrom"
    )

    def nic(index: int, settings: dict[str, str]) -> Nic:
        mtu = int(settings.get("mtu", 1))
        inherited = site.mtu_of(vm.host, settings.get("bridge", ""))
        # The first property is the model, with the MAC address as its value.
        return Nic(f"eth{index}", next(iter(settings.values())).lower(), inherited if mtu == 1 else mtu)

    return Devices(tuple(disks), tuple(nic(*each) for each in enumerate(vm.nics.values())))


def may_send_from(site: Datacenter, vm: Vm, address: str) -> bool:
    firewall = _enabled_firewall(site, vm)
    return firewall is None or firewall.may_send_from(ip_address(address))


def connects(site: Datacenter, sender: Vm | None, source: str, dest: str, proto: str, port: int) -> bool:
    """Says whether the firewalls at both ends pass a connection. `sender` is None if it is not a VM."""
    packet = Packet(ip_address(source), ip_address(dest), proto, port)
    if sender and (firewall := _enabled_firewall(site, sender)) and not firewall.passes("out", packet):
        return False
    receivers = [_enabled_firewall(site, vm) for vm in _holders(site, dest) if vm is not sender]
    return all(
        each is None or (each.passes("in", packet) and each.may_send_from(packet.dest)) for each in receivers
    )


def _holders(site: Datacenter, address: str) -> list[Vm]:
    """Returns the VM with this address, or those that may take it on, as they do a VIP."""
    if own := vm_at(site, address):
        return [own]
    filtered = (vm for vm in site.vms.values() if "ipfilter-net0" in site.firewalls[vm.vmid].ipsets)
    shared = ip_address(address)
    return [vm for vm in filtered if shared.version == 4 and site.firewalls[vm.vmid].may_send_from(shared)]


def _enabled_firewall(site: Datacenter, vm: Vm) -> Firewall | None:
    """Returns the VM's firewall if it is enabled in the datacenter, on the VM and on its NIC."""
    firewall, nic = site.firewalls[vm.vmid], properties(vm.config.get("net0", ""))
    switches = site.firewall_options.get("enable"), firewall.options.get("enable"), nic.get("firewall") == "1"
    return firewall if all(switches) else None
