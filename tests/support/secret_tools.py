"""The real age, SOPS and Vault."""

from tenantry.toolchain import conda, pins


def program(name):
    """Returns the path of `age`, `age-keygen`, `sops` or `vault`, and installs them if they are missing."""
    return conda.programs("secrets-tests", pins.SECRETS_TEST_PACKAGES, print) / name
