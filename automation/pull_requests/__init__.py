"""The pull-request check: what a branch would do, and the report of it."""
