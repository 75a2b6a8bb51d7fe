"""Hetzner Cloud's routes, with one module for each kind of resource."""

import importlib
import pkgutil


def load() -> None:
    """Imports every module, which registers its routes."""
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
