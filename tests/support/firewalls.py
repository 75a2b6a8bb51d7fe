"""Judges a plan's firewall rules by the simulator's own reading of Proxmox's firewall."""

from ipaddress import ip_address

from tenantry.sandbox.sites.proxmox.model.firewall import Firewall, Packet, verify


class Vm:
    """Is one NIC of a planned VM."""

    def __init__(self, made, vmid=101003, nic=0):
        wanted, machine = made.firewalls[vmid], next(vm.machine for vm in made.vms if vm.vmid == vmid)
        rules = [verify({**rule, "enable": int(rule["enable"])}) for rule in wanted.rules]
        options = {name: int(value) if value.isdigit() else value for name, value in wanted.options.items()}
        sets = {f"ipfilter-{name}": sources for name, sources in wanted.source_sets.items()}
        self._firewall, self._nic = Firewall(options, rules, sets), f"net{nic}"
        self._address = str([machine.address, *(link.address.ip for link in machine.extra_links)][nic])

    def reaches(self, dest, port, protocol="tcp", source=None):
        packet = Packet(ip_address(source or self._address), ip_address(dest), protocol, port)
        return self._firewall.passes("out", packet, self._nic)

    def admits(self, source, port, protocol="tcp", dest=None):
        packet = Packet(ip_address(source), ip_address(dest or self._address), protocol, port)
        return self._firewall.passes("in", packet, self._nic)
