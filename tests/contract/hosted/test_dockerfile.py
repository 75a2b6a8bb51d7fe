"""What deploy/hosted.Dockerfile copies and installs is all that its programs need. No image is built."""

import re
import shutil
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tenantry.fleet.schema.hosting import UpstreamImages
from tenantry.hosted_programs.__main__ import main
from tests.support.site import REPOSITORY, run

DOCKERFILE = (REPOSITORY / "deploy/hosted.Dockerfile").read_text()


def one(pattern):
    (found,) = re.findall(pattern, DOCKERFILE, re.MULTILINE)
    return found


def with_dependencies(names):
    for name in names:
        yield canonicalize_name(name)
        needed = map(Requirement, metadata.requires(name) or ())
        yield from with_dependencies(
            each.name for each in needed if not each.marker or each.marker.evaluate({"extra": ""})
        )


@pytest.fixture(scope="module")
def installed():
    return set(with_dependencies(one(r"pip install .*/requirements\.txt (.*)").split()))


@pytest.fixture(scope="module")
def environment(tmp_path_factory, installed):
    """Has a search path with nothing but the image's files and packages."""
    root, packages = tmp_path_factory.mktemp("root"), tmp_path_factory.mktemp("packages")
    pattern, target = one(r"^COPY (tenantry/\S+) /(\S+)")
    (root / target).mkdir(parents=True)
    for source in REPOSITORY.glob(pattern):
        shutil.copy(source, root / target)
    for distribution in map(metadata.distribution, installed):
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            (packages / name).symlink_to(distribution.locate_file(name))
    return {"PYTHONPATH": f"{root}{one(r'PYTHONPATH=([^ ]+)')}:{packages}"}


@pytest.mark.parametrize("program", main.list_commands(None))
def test_each_program_starts_with_only_what_the_image_has(program, environment):
    module = one(r"exec python3 -m (\S+)")

    done = run(sys.executable, "-SP", "-m", module, program, "--help", env=environment)

    assert f"{program} [OPTIONS]" in done.stdout


def test_every_package_is_pinned(installed):
    pinned = re.findall(r"(?m)^([\w.-]+)==", (REPOSITORY / "requirements.txt").read_text())
    assert installed <= set(map(canonicalize_name, pinned))


def test_etcdutl_comes_from_the_image_that_the_members_run():
    assert one(r"^ARG ETCD=(.*)") == UpstreamImages().etcd
