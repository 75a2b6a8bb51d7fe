"""Previews what a pull request would do, and reports previews and applies to the forge."""
