"""Prints a secret as Tenantry reads it, without its BOM or line ending, for the exports of `tenantry env`."""

import sys

from tenantry.clients import secrets
from tenantry.fleet.schema.values import SecretRef

if __name__ == "__main__":
    print(secrets.resolve(SecretRef.model_validate_json(sys.argv[1]), "a secret"))
