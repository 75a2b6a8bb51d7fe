"""`minimum` in fleet.yaml: the oldest versions that a tenant may ask for."""

from tenantry.fleet.schema.values import Model, Version


class Minimum(Model):
    talos: Version | None = None
    kubernetes: Version | None = None
