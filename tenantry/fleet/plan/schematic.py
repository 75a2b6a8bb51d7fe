"""Talos images as the Image Factory names them. Boot image and installer share one schematic."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from tenantry.fleet.schema.values import Release
from tenantry.fleet.tenant import Tenant

PUBLIC_FACTORY = "https://factory.talos.dev"


@dataclass(frozen=True)
class Schematic:
    extensions: tuple[str, ...]
    # In the file's order, which matters to the kernel.
    kernel_args: tuple[str, ...] = ()

    @classmethod
    def for_extensions(cls, extensions: Iterable[str]) -> "Schematic":
        return cls(tuple(sorted(set(extensions))))

    @classmethod
    def of_pool(cls, tenant: Tenant[Any], pool: str) -> "Schematic":
        return cls(tuple(sorted(tenant.extensions_of(pool))), tuple(tenant.pools[pool].kernel_args))

    @property
    def is_empty(self) -> bool:
        return not (self.extensions or self.kernel_args)

    @property
    def text(self) -> str:
        """The schematic byte for byte as the factory writes it, because the id is the hash of this text."""
        lines = ["customization: {}" if self.is_empty else "customization:"]
        if self.kernel_args:
            lines += ["    extraKernelArgs:", *(f"        - {each}" for each in self.kernel_args)]
        if self.extensions:
            lines += ["    systemExtensions:", "        officialExtensions:"]
            lines += [f"            - {each}" for each in self.extensions]
        return "\n".join([*lines, ""])

    @property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def disk_image(self, factory: str, platform: str, talos: Release) -> str:
        return f"{factory}/image/{self.id}/v{talos}/{platform}-amd64.qcow2"

    def installer(self, factory: str, platform: str, talos: Release) -> str:
        return f"{urlsplit(factory).netloc}/{platform}-installer/{self.id}:v{talos}"
