"""The simulated kubelet, and the client that it and the simulated controllers use."""
