"""What an admin adds to a site for pools with hardware of their own."""

from collections.abc import Sequence


def script(hosts: Sequence[str]) -> str:
    """Returns the commands that make the PCI mapping `a4000` and the storages `tank` and `ceph`.

    Each host but the first has one device, so that placement has a choice to make. A lone host has it too.
    """
    devices = (f"--map node={host},path=0000:65:00.0,id=10de:24b0" for host in hosts[1:] or hosts)
    return f"""
pvesh create /cluster/mapping/pci --id a4000 {" ".join(devices)}
zfs create -p tank/vms
pvesh create /storage --storage tank --type zfspool --pool tank/vms --content images
pveceph pool create vms
pvesh create /storage --storage ceph --type rbd --pool vms --content images
"""
