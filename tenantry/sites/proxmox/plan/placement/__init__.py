"""Gives each VM a slot and a host."""
