"""Reads and writes the secrets provider in Pulumi.STACK.yaml.

Pulumi opens a state with the provider that the state names, but writes it with the one in this file. Without
the file, it goes back to the backend's default.
"""

from pathlib import Path
from typing import Any

import yaml

from tenantry.fleet.errors import InputError
from tenantry.fleet.schema.state import State, key_url

_PROJECT_FILES = ("Pulumi.yaml", "Pulumi.yml")
# Pulumi makes the last two again if they are missing.
_ENCRYPTION_KEYS = {"secretsprovider", "encryptedkey", "encryptionsalt"}


def find(folder: Path, stack: str) -> Path | None:
    """Returns where Pulumi, run in this folder, looks for a stack's settings. None is outside a project."""
    folder = folder.absolute()
    for project in (each / name for each in (folder, *folder.parents) for name in _PROJECT_FILES):
        if project.is_file():
            subfolder = str(_read(project).get("stackConfigDir") or "")
            return project.parent / subfolder / f"Pulumi.{stack}{project.suffix}"
    return None


def set_key_url(file: Path, url: str | None) -> bool:
    """Makes the file name this key, or none for the backend's default, and says whether it now does.

    A file with other settings is left alone, since they may be encrypted with the key that it names.
    """
    settings = _read(file)
    if _key_url_in(settings) == url:
        return True
    if settings.keys() - _ENCRYPTION_KEYS:
        return False
    try:
        file.parent.mkdir(exist_ok=True)
        file.write_text(yaml.safe_dump({"secretsprovider": url} if url else {}))
    except OSError as error:
        raise InputError(f"Cannot write {file}: {error.strerror}.") from None
    return True


def require_fleets_provider(state: State, folder: Path, stack: str) -> None:
    """Refuses a run of plain `pulumi` that would encrypt the state otherwise than fleet.yaml says."""
    file = find(folder, stack) if state.secrets_provider else None
    if file and _key_url_in(_read(file)) != key_url(state.secrets_provider):
        raise InputError(
            f"`state.secretsProvider` is {state.secrets_provider} in fleet.yaml, but not in {file}, which is "
            f'where Pulumi looks. Run: eval "$(tenantry env {stack})"'
        )


def _key_url_in(settings: dict[str, Any]) -> str | None:
    return key_url(str(settings.get("secretsprovider")))


def _read(file: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(file.read_bytes()) or {}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None
    except yaml.YAMLError:
        settings = None
    if not isinstance(settings, dict):
        raise InputError(f"{file} is not a YAML mapping. Mend it.")
    return settings
