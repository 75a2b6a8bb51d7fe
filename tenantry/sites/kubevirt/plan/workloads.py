"""How KubeVirt's CCM and CSI driver run for a tenant."""

import json

from tenantry.sites.cloud.plan.workloads import CREDENTIALS_FOLDER, CSI_ENDPOINT, Drivers, Program
from tenantry.sites.kubevirt.plan.model import KubeVirtTenant
from tenantry.sites.kubevirt.plan.objects import VOLUME_OF, namespace_of

KUBECONFIG_FILE = "host-kubeconfig"
CONFIG_FILE = "cloud-config"


def drivers_of(tenant: KubeVirtTenant) -> Drivers:
    granted = tenant.site.volume_classes_of(tenant.name)
    # The tenant can write StorageClasses, so the controller itself refuses the others.
    enforcement = {"allowAll": False, "allowDefault": False, "allowList": granted}
    classes = {name: {"infraStorageClassName": name, "bus": "scsi"} for name in granted}
    default = granted[0] if granted else ""
    return Drivers(
        prefix="kubevirt",
        ccm=Program(
            [
                "--cloud-provider=kubevirt",
                f"--cloud-config={CREDENTIALS_FOLDER}/{CONFIG_FILE}",
                f"--cluster-name={tenant.name}",
                # Only the CCM gives a Node the address that its VM got at its last start.
                "--node-status-update-frequency=20s",
            ]
        ),
        # A stopped VM looks gone to this CCM, so its controller for Nodes' lifecycle would delete the Node.
        # It knows no short names for them.
        ccm_controllers=("cloud-node-controller", "service-lb-controller"),
        csi_controller=Program(
            [
                f"--endpoint={CSI_ENDPOINT}",
                f"--infra-cluster-namespace={namespace_of(tenant.name)}",
                f"--infra-cluster-kubeconfig={CREDENTIALS_FOLDER}/{KUBECONFIG_FILE}",
                f"--infra-cluster-labels={VOLUME_OF}={tenant.name}",
                "--tenant-cluster-kubeconfig=/etc/tenant/kubeconfig",
                "--run-node-service=false",
            ],
            {"INFRA_STORAGE_CLASS_ENFORCEMENT": json.dumps(enforcement)},
        ),
        csi_node=Program(
            [f"--endpoint={CSI_ENDPOINT}", "--node-name=$(NODE_NAME)", "--run-controller-service=false"],
            node_name_variable="NODE_NAME",
        ),
        csi_driver="csi.kubevirt.io",
        csi_reads_cluster=True,
        # It asks lsblk for a SCSI disk's serial number, which only udev knows.
        csi_reads_udev=True,
        storage_class=default,
        storage_parameters=classes.pop(default, {}),
        further_classes=classes,
        # The controller would have to read the PersistentVolumes of the whole host cluster.
        expands_volumes=False,
    )


def cloud_config(tenant: str) -> str:
    return json.dumps(
        {
            "kubeconfig": f"{CREDENTIALS_FOLDER}/{KUBECONFIG_FILE}",
            "namespace": namespace_of(tenant),
            # It would have to read the host cluster's Nodes, and a VM may be on another after each start.
            "instancesV2": {"enabled": True, "zoneAndRegionEnabled": False},
        }
    )
