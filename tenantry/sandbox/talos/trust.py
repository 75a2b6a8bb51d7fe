"""The CAs that a config accepts."""

import base64

from tenantry.sandbox.talos.config import MachineConfig


def accepted(config: MachineConfig, section: str) -> str:
    """Returns, as PEM, the CA that issues and those that are only accepted, of `machine` or `cluster`."""
    authorities = [config.at(f"{section}.ca", {}), *config.at(f"{section}.acceptedCAs", ())]
    return "".join(base64.b64decode(each.get("crt") or "").decode() for each in authorities)
