"""The Pulumi program: component resources, and the Helm charts that they install."""
