"""Talos images as the Image Factory names them. Boot image and installer share one schematic."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from tenantry.fleet.schema.values import Release

PUBLIC_FACTORY = "https://factory.talos.dev"


@dataclass(frozen=True)
class Schematic:
    extensions: tuple[str, ...]

    @classmethod
    def for_extensions(cls, extensions: Iterable[str]) -> "Schematic":
        return cls(tuple(sorted(set(extensions))))

    @property
    def text(self) -> str:
        """The schematic byte for byte as the factory writes it, because the id is the hash of this text."""
        if not self.extensions:
            return "customization: {}\n"
        listed = "".join(f"            - {extension}\n" for extension in self.extensions)
        return f"customization:\n    systemExtensions:\n        officialExtensions:\n{listed}"

    @property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def disk_image(self, factory: str, platform: str, talos: Release) -> str:
        return f"{factory}/image/{self.id}/v{talos}/{platform}-amd64.qcow2"

    def installer(self, factory: str, platform: str, talos: Release) -> str:
        return f"{urlsplit(factory).netloc}/{platform}-installer/{self.id}:v{talos}"
