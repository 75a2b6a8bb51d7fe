"""The Pulumi state: where it is, what it holds, and who has locked it."""
