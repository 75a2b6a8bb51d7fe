"""Judges Nodes and controllers from what was observed of them."""
