"""Decides what a Proxmox tenant consists of, from the files and one snapshot of the site."""
