"""What is wanted: the files, their checks, and plans made from them. No network and no Pulumi."""
