"""Helm's own things: its records of releases, and the `helm` program."""
