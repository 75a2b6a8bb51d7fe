"""The Proxmox VE API, versions 8.4 and 9. It is strict: an unknown route or parameter is an error."""
