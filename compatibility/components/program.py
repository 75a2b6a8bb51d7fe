"""Keeps `from components import program` working, which is how the first release's `init` wrote it."""

from tenantry.components import program

__all__ = ["program"]
