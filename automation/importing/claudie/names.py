"""Fits Claudie's names to Tenantry's rule, which is stricter."""

import re
from collections.abc import Container
from itertools import count

_LONGEST_NAME = 22


def free_name(wanted: str, taken: Container[str], longest: int = _LONGEST_NAME) -> str:
    """Returns the name itself if it will do, and otherwise the nearest one that is not taken."""
    plain = re.sub(r"[^-a-z0-9]+", "-", wanted.lower()).strip("-")
    plain = plain if plain[:1].isalpha() else f"x{plain}"
    suffixes = (f"-{number}" if number > 1 else "" for number in count(1))
    names = (plain[: longest - len(suffix)].rstrip("-") + suffix for suffix in suffixes)
    return next(name for name in names if name not in taken)
