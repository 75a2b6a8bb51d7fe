"""The resources of a control plane that runs as pods in the management cluster."""

from tenantry.provider.hosted.certificates import Certificates
from tenantry.provider.hosted.endpoint import Endpoint
from tenantry.provider.hosted.etcd import Etcd
from tenantry.provider.hosted.etcd_wipe import EtcdWipe
from tenantry.provider.hosted.host import Host
from tenantry.provider.hosted.management_guard import ManagementGuard
from tenantry.provider.hosted.servers import Servers

__all__ = [
    "Certificates",
    "Endpoint",
    "Etcd",
    "EtcdWipe",
    "Host",
    "ManagementGuard",
    "Servers",
]
