"""What `tenantry init` writes for a KubeVirt site."""

from string import Template

from tenantry.fleet.errors import InputError
from tenantry.sites.scaffolds import FirstSite, Scaffold, yaml_scalar

_SETTINGS = Template("""\
    kind: kubevirt
    # The provisioner's, which `tenantry site-setup` makes.
    kubeconfig: {env: KUBEVIRT_KUBECONFIG}
$endpoint    # Put the host cluster's real ranges here. They are closed to the tenants' VMs.
    hostCluster:
      podSubnet: 10.244.0.0/16
      serviceSubnet: 10.96.0.0/12
      networks: [$cidr]    # its nodes and load balancers
    # diskClass: fast    # for the VMs' disks; the default is the host cluster's default StorageClass
    # volumeClasses: [fast]    # for tenants' volumes; without any, they get no CSI driver
""")


def _settings(first_site: FirstSite) -> str:
    if first_site.gateway:
        raise InputError("--gateway is for a Proxmox site. Leave it out, or leave out --kind.")
    if first_site.ca_file:
        raise InputError("A KubeVirt site's CA is in its kubeconfig. Leave out --ca-file.")
    return _SETTINGS.substitute(
        endpoint=f"    endpoint: {yaml_scalar(first_site.endpoint)}\n" if first_site.endpoint else "",
        cidr=yaml_scalar(first_site.cidr),
    )


SCAFFOLD = Scaffold(
    title="KubeVirt",
    endpoint="",
    settings=_settings,
    job_secrets={
        "apply": ["KUBEVIRT_KUBECONFIG: ${{ secrets.KUBEVIRT_KUBECONFIG }}"],
        "preview": ["KUBEVIRT_KUBECONFIG: ${{ secrets.KUBEVIRT_PREVIEW_KUBECONFIG }}"],
    },
    needs_hosting=True,
    defaults=(
        "# Tenants may share these, but they must not overlap the host cluster's.",
        "podSubnet: 10.243.0.0/16",
        "serviceSubnet: 10.95.0.0/16",
    ),
)
