"""The components of a control plane that runs as pods in the management cluster."""
