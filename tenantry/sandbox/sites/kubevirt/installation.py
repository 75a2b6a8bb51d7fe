"""Generates the CRDs, which the sandbox's process then finds on its PATH."""

import json
import os
from pathlib import Path

from tenantry.sandbox.kubernetes.client import Json
from tenantry.toolchain import cache, kubevirt


def programs(report: cache.Report) -> Path:
    return kubevirt.definitions(report).parent


def generated_definitions() -> list[Json]:
    files = (Path(folder) / kubevirt.DEFINITIONS for folder in os.get_exec_path())
    return list(json.loads(next(filter(Path.exists, files)).read_text()))
