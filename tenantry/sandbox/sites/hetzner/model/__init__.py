"""The state of the simulated cloud, which knows nothing of HTTP."""
