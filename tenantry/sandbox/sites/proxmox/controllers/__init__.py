"""Simulators of the Proxmox CCM and CSI driver."""
