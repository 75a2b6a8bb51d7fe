"""Converts Claudie's InputManifests into a fleet's files. Nothing here writes a file or dials anything."""
