"""Builds deploy/Dockerfile with buildah, over a base that needs no image registry."""

import shutil
import tempfile
from pathlib import Path

from tenantry.clients.connections import system_bundle
from tenantry.toolchain import cache, tools
from tests.support.containers.namespaces import namespaces
from tests.support.site import REPOSITORY

TENANTRY_IMAGE, PAUSE_IMAGE = "localhost/tenantry:test", "localhost/pause:test"

# Debian 13 with Python 3.13, like python:3.13-slim. Debian's own pip refuses to install, so it gets a venv.
_BOOTSTRAP = """
mmdebstrap --mode=root --variant=apt --include=python3-venv \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --customize-hook='chroot "$1" python3 -m venv /opt/python' trixie /mnt/work/base.tar
"""
# A new user's tool cache starts with the plugins that were built for the tests, so `tenantry tools` does not
# ask GitHub for them. pip and conda trust the CAs that this machine does.
_BASE = """
FROM scratch
ADD base.tar /
COPY machine.pem /opt/
ENV PATH=/opt/python/bin:/usr/sbin:/usr/bin PIP_CERT=/opt/machine.pem SSL_CERT_FILE=/opt/machine.pem
COPY plugins /opt/plugins
RUN mkdir -p {entry} && ln -s /opt/plugins {entry} && touch {entry}/.complete
"""
_PAUSE = """
FROM scratch
COPY busybox /
ENTRYPOINT ["/busybox", "sleep", "inf"]
"""
# containerd 1.6, when it is rootless, cannot unpack a layer that replaces a folder. So the image is squashed.
_BUILD = f"""
for folder in /run /var/lib /var/tmp; do mount -n -t tmpfs none $folder; done
mkdir /run/context && cd /run/context
cp -r /mnt/base/base.tar /mnt/plugins /mnt/work/machine.pem /usr/bin/busybox .
build() {{
    buildah --storage-driver=overlay build --isolation=chroot --pull-never --disable-compression \
        --signature-policy=/mnt/work/policy.json "$@"
}}
build --file=/mnt/work/pause --tag=docker-archive:/mnt/work/pause.tar:{PAUSE_IMAGE} .
build --file=/mnt/work/base --tag=localhost/base .
cd /mnt/source
build --file=deploy/Dockerfile --build-arg=BASE=localhost/base --squash \
    --tag=docker-archive:/mnt/work/tenantry.tar:{TENANTRY_IMAGE} .
"""


def build(folder):
    """Writes Tenantry's image and the one that holds a pod's namespaces to the folder, as archives."""
    home = tools.install(print).pulumi_home
    base = cache.fill(cache.entry("base-image", _BOOTSTRAP), _bootstrap)
    with namespaces(
        folder, own_network=False, base=base, plugins=home / "plugins", source=REPOSITORY
    ) as inside:
        (folder / "base").write_text(_BASE.format(entry=f"/etc/skel/.cache/tenantry/{home.name}"))
        (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        (folder / "pause").write_text(_PAUSE)
        shutil.copyfile(system_bundle(), folder / "machine.pem")
        inside.shell(_BUILD)


def _bootstrap(entry):
    with tempfile.TemporaryDirectory() as work, namespaces(Path(work), own_network=False) as inside:
        inside.shell(_BOOTSTRAP)
        shutil.copyfile(inside.work / "base.tar", entry / "base.tar")
