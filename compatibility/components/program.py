"""Keeps `from components import program` working, which is how the first release's `init` wrote it.

It is installed without an `__init__.py`, so that it never hides a `components` folder of the user's own.
"""

from tenantry.components.program import declare, load, observe, plain_errors, plan

__all__ = ["declare", "load", "observe", "plain_errors", "plan"]
