"""The one reconcile function behind `up` and `run`, and what it remembers."""
