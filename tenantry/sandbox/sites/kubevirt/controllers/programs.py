"""The simulated programs, by the names of their images."""

from tenantry.sandbox.kubernetes.containers import Programs
from tenantry.sandbox.sites.kubevirt.controllers import ccm, csi

PROGRAMS: Programs = {"kubevirt-cloud-controller-manager": ccm.main, "kubevirt-csi-driver": csi.main}
