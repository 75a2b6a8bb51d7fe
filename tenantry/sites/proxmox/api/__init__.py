"""Calls to the Proxmox API: the reads that a plan and a report need, and the writes that no plugin makes."""
