"""Starts watches. The controller is given one of these, so that it knows nothing of connections."""

from tenantry.clients.kubernetes.watching.management import ManagementWatch, OnChange
from tenantry.clients.kubernetes.watching.tenants import TenantWatcher


class Watcher(TenantWatcher):
    def watch_management(self, kubeconfig: str, probe_seconds: float, on_change: OnChange) -> ManagementWatch:
        return ManagementWatch(kubeconfig, probe_seconds, on_change)
