"""The resources of a Talos cluster, whatever kind of site it runs on."""

from provider.talos.credentials import Kubeconfig, Talosconfig
from provider.talos.rollout import Rollout
from provider.talos.roster import Roster
from provider.talos.schematic import Schematic
from provider.talos.secrets import Secrets
from provider.talos.software import Software
from provider.talos.static_machines import StaticMachines

__all__ = [
    "Kubeconfig",
    "Rollout",
    "Roster",
    "Schematic",
    "Secrets",
    "Software",
    "StaticMachines",
    "Talosconfig",
]
