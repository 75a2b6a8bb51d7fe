"""Simulates Hetzner Cloud."""
