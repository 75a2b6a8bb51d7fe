"""Tenantry's own Pulumi resources, served as the plugin `tenantry`.

A stack's state holds only plain data about them, so any later release can update and delete them.
"""
