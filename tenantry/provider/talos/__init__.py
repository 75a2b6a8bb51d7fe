"""The resources of a Talos cluster, whatever kind of site it runs on."""

from tenantry.provider.talos.ca_rotation import CaRotation
from tenantry.provider.talos.credentials import AutoscalerCertificates, Kubeconfig, Talosconfig
from tenantry.provider.talos.etcd_wipe import EtcdWipe
from tenantry.provider.talos.rollout import Rollout
from tenantry.provider.talos.roster import Roster
from tenantry.provider.talos.schematic import RegisteredSchematic
from tenantry.provider.talos.secret_values import SecretValues
from tenantry.provider.talos.secrets import Secrets
from tenantry.provider.talos.serial import Serial
from tenantry.provider.talos.software import Software
from tenantry.provider.talos.static_machines import StaticMachines

__all__ = [
    "AutoscalerCertificates",
    "CaRotation",
    "EtcdWipe",
    "Kubeconfig",
    "RegisteredSchematic",
    "Rollout",
    "Roster",
    "SecretValues",
    "Secrets",
    "Serial",
    "Software",
    "StaticMachines",
    "Talosconfig",
]
