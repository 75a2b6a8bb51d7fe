"""The container runtime: it runs real programs as the containers of a pod, without privileges."""
