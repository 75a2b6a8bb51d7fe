"""The command line, and the runs of the Pulumi program that it starts."""
