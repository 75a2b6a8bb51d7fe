"""Tenants' SOPS files, made by the real `sops` and `age-keygen`."""

import os
import subprocess
from dataclasses import dataclass

import yaml

from tests.support.secret_tools import program

KEY_VARIABLE = "TENANTS_AGE_KEY"
# For the top of fleet.yaml.
SETTINGS = {"sops": {"ageKey": {"env": KEY_VARIABLE}}}


@dataclass(frozen=True)
class AgeKey:
    # As `age-keygen` writes it, with its comments.
    text: str

    @classmethod
    def new(cls):
        return cls(subprocess.run([program("age-keygen")], capture_output=True, text=True, check=True).stdout)

    @property
    def recipient(self):
        return self.text.split("public key: ")[1].split()[0]

    def encrypt(self, content, *options, config=os.devnull):
        """Returns the text of a SOPS file. The content is a mapping, or YAML."""
        command = ["encrypt", "--age", self.recipient, "--filename-override", "secrets.yaml", *options]
        return subprocess.run(
            [program("sops"), "--config", config, *command],
            input=content if isinstance(content, str) else yaml.safe_dump(content),
            capture_output=True,
            text=True,
            check=True,
        ).stdout


def write(fleet_folder, tenant, text):
    (fleet_folder / "secrets").mkdir(parents=True, exist_ok=True)
    (path := fleet_folder / "secrets" / f"{tenant}.yaml").write_text(text)
    return path
