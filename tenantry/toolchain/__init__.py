"""Pins and installs the programs that the rest of Tenantry runs."""
