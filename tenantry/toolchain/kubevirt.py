"""KubeVirt's and CDI's CRDs, generated from their own Go types. Upstream publishes none as a file."""

import json
from pathlib import Path

import yaml

from tenantry.toolchain import cache, golang

VERSION = "1.6.0"
DEFINITIONS = "kubevirt-crds.json"

# Two modules, since the generator and the types need versions of one dependency that exclude each other.
_GENERATOR = Path(__file__).with_name("controller_gen")
_TYPES = Path(__file__).with_name("kubevirt_types")
_PACKAGES = "kubevirt.io/api/core/v1", "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
_FILES = (
    "kubevirt.io_kubevirts.yaml",
    "kubevirt.io_virtualmachines.yaml",
    "kubevirt.io_virtualmachineinstances.yaml",
    "cdi.kubevirt.io_datavolumes.yaml",
    "cdi.kubevirt.io_storageprofiles.yaml",
)


def definitions(report: cache.Report) -> Path:
    """Generates the CRDs if they are missing, and returns the file that lists them."""

    def generate(folder: Path) -> None:
        paths = [f"paths={package}" for package in _PACKAGES]
        options = "crd:allowDangerousTypes=true,maxDescLen=0", f"output:crd:dir={folder / 'generated'}"
        golang.run(_TYPES, [str(_controller_gen(report)), *options, *paths], report)
        found = [yaml.safe_load((folder / "generated" / name).read_text()) for name in _FILES]
        (folder / DEFINITIONS).write_text(json.dumps(found))

    entry = cache.entry("kubevirt-crds", _FILES, *map(golang.module_contents, (_GENERATOR, _TYPES)))
    return cache.fill(entry, generate, report) / DEFINITIONS


def _controller_gen(report: cache.Report) -> Path:
    def build(folder: Path) -> None:
        report("Building controller-gen, once: about a minute")
        golang.build(_GENERATOR, ["sigs.k8s.io/controller-tools/cmd/controller-gen"], {}, folder, report)

    entry = cache.entry("controller-gen", golang.module_contents(_GENERATOR))
    return cache.fill(entry, build, report) / "controller-gen"
