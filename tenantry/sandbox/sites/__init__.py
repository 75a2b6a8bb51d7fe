"""The simulators of each kind of site."""
