"""The programs that are simulated when a pod runs their image. They read what upstream's read."""

from tenantry.sandbox.kubernetes.containers import Programs
from tenantry.sandbox.sites import kinds
from tenantry.sandbox.workloads import autoscaler, csi_sidecars, haproxy, kube_proxy, metallb

PROGRAMS: Programs = {
    **kinds.controller_programs(),
    "cluster-autoscaler": autoscaler.main,
    "csi-node-driver-registrar": csi_sidecars.registrar,
    "csi-provisioner": csi_sidecars.provisioner,
    "csi-attacher": csi_sidecars.attacher,
    "csi-resizer": csi_sidecars.resizer,
    "haproxy": haproxy.main,
    "kube-proxy": kube_proxy.main,
    "metallb-controller": metallb.main,
    "livenessprobe": csi_sidecars.liveness,
}
