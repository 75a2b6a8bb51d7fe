"""Checks of the files that go beyond the form of each field."""
