"""The parts of a cluster's plan that are the same on every kind of site."""
