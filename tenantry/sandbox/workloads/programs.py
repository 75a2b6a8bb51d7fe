"""The programs that are simulated when a pod runs their image. They read what upstream's read."""

from tenantry.sandbox.kubernetes.containers import Programs
from tenantry.sandbox.sites.hetzner.controllers import ccm as hcloud_ccm
from tenantry.sandbox.sites.hetzner.controllers import csi as hcloud_csi
from tenantry.sandbox.sites.proxmox.controllers import ccm, csi_controller, csi_node
from tenantry.sandbox.workloads import csi_sidecars, haproxy, metallb

PROGRAMS: Programs = {
    "proxmox-cloud-controller-manager": ccm.main,
    "proxmox-csi-controller": csi_controller.main,
    "proxmox-csi-node": csi_node.main,
    "hcloud-cloud-controller-manager": hcloud_ccm.main,
    "hcloud-csi-driver": hcloud_csi.main,
    "csi-node-driver-registrar": csi_sidecars.registrar,
    "csi-provisioner": csi_sidecars.provisioner,
    "csi-attacher": csi_sidecars.attacher,
    "csi-resizer": csi_sidecars.resizer,
    "haproxy": haproxy.main,
    "metallb-controller": metallb.main,
    "livenessprobe": csi_sidecars.liveness,
}
