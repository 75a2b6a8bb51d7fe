"""Runs the Pulumi program for one tenant, through the Automation API."""
