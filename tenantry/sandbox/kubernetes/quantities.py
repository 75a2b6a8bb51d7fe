"""Kubernetes' quantities, as Go reads and writes them."""

from decimal import Decimal

from lightkube.utils.quantity import parse_quantity

MIB = 2**20

_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", 1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", 1)}


def amount(quantity: object) -> Decimal:
    """Returns 0 for a quantity that is not set."""
    return parse_quantity(str(quantity or 0)) or Decimal(0)


def canonical(quantity: object) -> str:
    """Returns it with the largest suffix of its own family that leaves a whole number."""
    value = amount(quantity)
    if value % 1:
        return f"{int(value * 1000)}m"
    suffixes = _BINARY if str(quantity).endswith("i") else _DECIMAL
    for suffix, unit in reversed(suffixes.items()):
        if value and value % unit == 0:
            return f"{int(value / unit)}{suffix}"
    return str(int(value))
