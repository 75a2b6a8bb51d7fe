"""Builds the images in deploy/ with buildah, over a base that needs no image registry."""

import shutil
import tempfile
from pathlib import Path

from tenantry.clients.connections import system_bundle
from tenantry.toolchain import cache, pins, tools
from tenantry.toolchain.hosting import hosting_programs
from tests.support.containers.namespaces import namespaces
from tests.support.site import REPOSITORY

TENANTRY_IMAGE, PAUSE_IMAGE = "localhost/tenantry:test", "localhost/pause:test"
HOSTED_IMAGE, ETCD_IMAGE, KONNECTIVITY_IMAGE = (
    f"localhost/{name}:test" for name in ("tenantry-hosted", "etcd", "proxy-server")
)
OLDER, NEWER = (each["kubernetes-server"][0] for each in (pins.OLDER_SANDBOX_PACKAGES, pins.SANDBOX_PACKAGES))

# Debian 13 with Python 3.13, like python:3.13-slim. Debian's own pip refuses to install, so it gets a venv.
_BOOTSTRAP = """
mmdebstrap --mode=root --variant=apt --include=python3-venv \
    --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
    --customize-hook='chroot "$1" python3 -m venv /opt/python' trixie /mnt/work/base.tar
"""
# pip and conda trust the CAs that this machine does.
_BASE = """
FROM scratch
ADD base.tar /
COPY machine.pem /opt/
ENV PATH=/opt/python/bin:/usr/local/bin:/usr/sbin:/usr/bin
ENV PIP_CERT=/opt/machine.pem SSL_CERT_FILE=/opt/machine.pem
"""
# A new user's tool cache starts with the plugins that were built for the tests, so `tenantry tools` does not
# ask GitHub for them.
_PLUGINS = """
COPY plugins /opt/plugins
RUN mkdir -p {entry} && ln -s /opt/plugins {entry} && touch {entry}/.complete
"""
_PAUSE = """
FROM scratch
COPY busybox /
ENTRYPOINT ["/busybox", "sleep", "inf"]
"""
_PREPARE = f"""
for folder in /run /var/lib /var/tmp; do mount -n -t tmpfs none $folder; done
mkdir /run/context && cd /run/context
cp /mnt/base/base.tar /mnt/work/machine.pem /usr/bin/busybox .
build() {{
    buildah --storage-driver=overlay build --isolation=chroot --pull-never --disable-compression \
        --signature-policy=/mnt/work/policy.json "$@"
}}
build --file=/mnt/work/pause --tag=docker-archive:/mnt/work/pause.tar:{PAUSE_IMAGE} .
"""
# containerd 1.6, when it is rootless, cannot unpack a layer that replaces a folder. So the image is squashed.
_TENANTRY = f"""
cp -r /mnt/plugins .
build --file=/mnt/work/base --tag=localhost/base .
cd /mnt/source
build --file=deploy/Dockerfile --build-arg=BASE=localhost/base --squash \
    --tag=docker-archive:/mnt/work/tenantry.tar:{TENANTRY_IMAGE} .
"""
# Upstream's images become their programs alone, at the same paths. conda-forge's need glibc's loader.
_HOSTING = f"""
printf 'FROM scratch\\nCOPY . /\\nENV PATH=/usr/local/bin\\n' > /run/programs
image_of() {{
    tag=$1 folder=$2 && shift 2
    rm -rf /run/root && mkdir -p /run/root/$folder
    cp -L "$@" /run/root/$folder && cp -L --parents /lib*/ld-linux-* /run/root
    build --file=/run/programs --tag=$tag /run/root
}}
archive() {{
    image_of docker-archive:/mnt/work/$(echo $1 | tr /: --).tar:"$@"
}}
for program in kube-apiserver kube-controller-manager kube-scheduler; do
    archive localhost/$program:v{OLDER} usr/local/bin /mnt/older/bin/$program
    archive localhost/$program:v{NEWER} usr/local/bin /mnt/newer/bin/$program
done
archive {KONNECTIVITY_IMAGE} . /mnt/hosting/proxy-server
archive {ETCD_IMAGE} usr/local/bin /mnt/hosting/etcd
image_of localhost/etcdutl usr/local/bin /mnt/hosting/etcdutl
build --file=/mnt/work/base --tag=localhost/base .
cd /mnt/source
build --file=deploy/hosted.Dockerfile --build-arg=BASE=localhost/base --build-arg=ETCD=localhost/etcdutl \
    --squash --tag=docker-archive:/mnt/work/hosted.tar:{HOSTED_IMAGE} .
"""


def build(folder):
    """Writes Tenantry's image and the one that holds a pod's namespaces to the folder, as archives."""
    home = tools.install(print).pulumi_home
    base = _BASE + _PLUGINS.format(entry=f"/etc/skel/.cache/tenantry/{home.name}")
    _build(folder, base, _TENANTRY, plugins=home / "plugins")


def build_for_hosting(folder):
    """Writes all the images of a hosted control plane to the folder, with two versions of Kubernetes."""
    _, newer, older = (each.parent for each in tools.server_programs(print))
    _build(folder, _BASE, _HOSTING, older=older, newer=newer, hosting=hosting_programs(print))


def _build(folder, base_file, script, **shared):
    base = cache.fill(cache.entry("base-image", _BOOTSTRAP), _bootstrap)
    with namespaces(folder, own_network=False, base=base, source=REPOSITORY, **shared) as inside:
        (folder / "base").write_text(base_file)
        (folder / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        (folder / "pause").write_text(_PAUSE)
        shutil.copyfile(system_bundle(), folder / "machine.pem")
        inside.shell(_PREPARE + script)


def _bootstrap(entry):
    with tempfile.TemporaryDirectory() as work, namespaces(Path(work), own_network=False) as inside:
        inside.shell(_BOOTSTRAP)
        shutil.copyfile(inside.work / "base.tar", entry / "base.tar")
