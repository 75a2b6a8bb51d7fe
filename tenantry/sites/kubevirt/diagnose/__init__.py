"""Explains, without I/O, what is wrong with a KubeVirt site or tenant."""
