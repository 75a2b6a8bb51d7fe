"""Runs `site-setup`'s commands as a host's root, and keeps the tokens that they print."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tenantry.sandbox.handle import Sandbox


def run(sandbox: "Sandbox", script: str) -> None:
    files = sandbox.folder.preview_token, sandbox.folder.provisioner_token
    for file, issued in zip(files, map(json.loads, sandbox.as_root(script).splitlines()), strict=True):
        file.write_text(f"{issued['full-tokenid']}={issued['value']}")
