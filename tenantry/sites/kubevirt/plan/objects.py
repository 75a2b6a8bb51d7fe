"""The kinds of object that Tenantry handles in the host cluster, and their names. Users' sites hold these."""

from typing import Any, NamedTuple

from tenantry.sites.cloud.plan import marks

Json = dict[str, Any]

NAMESPACE_PREFIX = "vms-"
# `site-setup` makes these.
PROVISIONER = {"kind": "ServiceAccount", "name": "provisioner", "namespace": "tenantry"}
NAMESPACE_ROLE = "tenantry-namespace"
PROVISIONER_POLICY = "tenantry-provisioner"
SERVICES_POLICY = "tenantry-services"
# The RoleBinding by which the provisioner works in a tenant's namespace.
PROVISIONER_BINDING = "tenantry-provisioner"

# The label by which a node's Service finds its VM's pod.
NODE = "tenantry/node"
# The CCM puts this on the Services that it makes, and has them select it.
CLUSTER_NAME = "cluster.x-k8s.io/cluster-name"
# The CSI controller puts this on the volumes that it makes, and touches no other.
VOLUME_OF = "tenantry/volume-of"
# With this on an empty namespace, an administrator says that the tenant's own host cluster is gone for good.
LOST_HOST = "tenantry/lost-host"
# A VM's annotations: the address in its Talos certificate, and the bytes that its disk was given.
ADDRESS = "tenantry/address"
DISK = "tenantry/disk"


class Kind(NamedTuple):
    version: str
    name: str
    plural: str
    is_namespaced: bool = True

    @property
    def pulumi_type(self) -> str:
        return f"kubernetes:{'' if '/' in self.version else 'core/'}{self.version}:{self.name}"

    def named(self, name: str, namespace: str = "", **metadata: Any) -> Json:
        scope = {"namespace": namespace} if namespace else {}
        return {
            "apiVersion": self.version,
            "kind": self.name,
            "metadata": {"name": name, **scope, **metadata},
        }

    def of_tenant(self, tenant: str, name: str, **fields: Any) -> Json:
        """Returns an object in the tenant's namespace, with the tenant's label."""
        return {**self.named(name, namespace_of(tenant), labels=marks.owned_by(tenant)), **fields}


_RBAC, _ADMISSION = "rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io/v1"

VM = Kind("kubevirt.io/v1", "VirtualMachine", "virtualmachines")
INSTANCE = Kind("kubevirt.io/v1", "VirtualMachineInstance", "virtualmachineinstances")
KUBEVIRT = Kind("kubevirt.io/v1", "KubeVirt", "kubevirts")
DATA_VOLUME = Kind("cdi.kubevirt.io/v1beta1", "DataVolume", "datavolumes")
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
SERVICE = Kind("v1", "Service", "services")
SECRET = Kind("v1", "Secret", "secrets")
ACCOUNT = Kind("v1", "ServiceAccount", "serviceaccounts")
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas")
POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
ROLE = Kind(_RBAC, "Role", "roles")
BINDING = Kind(_RBAC, "RoleBinding", "rolebindings")
NAMESPACE = Kind("v1", "Namespace", "namespaces", is_namespaced=False)
HOST = Kind("v1", "Node", "nodes", is_namespaced=False)
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses", is_namespaced=False)
CLUSTER_BINDING = Kind(_RBAC, "ClusterRoleBinding", "clusterrolebindings", is_namespaced=False)
ADMISSION_POLICY = Kind(
    _ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", is_namespaced=False
)
ADMISSION_BINDING = Kind(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", is_namespaced=False
)

# Those that a run declares, in an order in which they can be deleted.
DECLARED = (VM, SERVICE, SECRET, BINDING, ROLE, ACCOUNT, POLICY, QUOTA)
DECLARED_BY_NAME = {each.name: each for each in DECLARED}


def namespace_of(tenant: str) -> str:
    """Returns a name that no tenant's controllers or hosted control plane can have in the same cluster."""
    return f"{NAMESPACE_PREFIX}{tenant}"


def name_in(row: Json) -> str:
    return str(row["metadata"]["name"])


def labels_in(row: Json) -> dict[str, str]:
    return dict(row["metadata"].get("labels") or {})


def is_own(row: Json, tenant: str) -> bool:
    return labels_in(row).get(marks.TENANT) == tenant


def is_being_deleted(row: Json) -> bool:
    return bool(row["metadata"].get("deletionTimestamp"))
