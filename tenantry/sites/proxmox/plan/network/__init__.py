"""The firewall rules that isolate a tenant's VMs."""
