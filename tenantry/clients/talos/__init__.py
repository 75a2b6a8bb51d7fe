"""Clients for Talos nodes, their machine configs and the Image Factory."""
