"""Simulators of what runs in pods."""
