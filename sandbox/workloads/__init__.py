"""The programs that are simulated when a pod runs their image. They read what upstream's read."""

from sandbox.kubernetes.containers import Programs
from sandbox.workloads import ccm, csi_controller, csi_node, csi_sidecars, metallb

PROGRAMS: Programs = {
    "proxmox-cloud-controller-manager": ccm.main,
    "proxmox-csi-controller": csi_controller.main,
    "proxmox-csi-node": csi_node.main,
    "csi-node-driver-registrar": csi_node.registrar,
    "csi-provisioner": csi_sidecars.provisioner,
    "csi-attacher": csi_sidecars.attacher,
    "csi-resizer": csi_sidecars.resizer,
    "metallb-controller": metallb.main,
    "livenessprobe": csi_sidecars.liveness,
}
