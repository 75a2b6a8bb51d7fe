"""The request log of `-v`. It is a variable, so that the program and the provider inherit it."""

import os
import sys

VARIABLE = "TENANTRY_VERBOSE"


def trace(service: str, request: str, outcome: object) -> None:
    """Callers pass a method and an address. Headers, parameters and bodies are never logged."""
    if os.environ.get(VARIABLE):
        print(f"[{service}] {request} -> {outcome}", file=sys.stderr, flush=True)
