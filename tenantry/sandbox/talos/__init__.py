"""Simulated Talos machines. Each acts only on the machine config that it was sent."""
