"""Holds the state of a simulated datacenter, and the rules that follow from it. It knows no route."""
