"""Tenantry's own programs in a hosted control plane's pods.

They face an untrusted tenant, so their image holds only this package, and they import nothing else of ours.
"""
