"""The desired state: the files, their checks, and the plans made from them.

Nothing here uses the network or Pulumi.
"""
