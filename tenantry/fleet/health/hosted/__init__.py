"""Judges a hosted control plane by the objects that the management cluster holds."""
