"""Reads a fleet's folder into models, with every error traced to its file and line."""
