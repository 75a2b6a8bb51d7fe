"""Talks to the Hetzner Cloud API."""
