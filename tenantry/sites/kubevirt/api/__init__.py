"""Reads and changes the host cluster."""
