import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from tenantry.fleet.errors import FileError
from tenantry.fleet.plan.machine_config import schematics_by_name
from tenantry.fleet.plan.schematic import Schematic
from tenantry.fleet.schema.hardware import KernelArgument
from tests.support import fleets

AGENT, ISCSI = "siderolabs/qemu-guest-agent", "siderolabs/iscsi-tools"
ARGUMENT = TypeAdapter(KernelArgument)


def test_ids_are_those_that_the_factory_publishes():
    assert (
        Schematic.for_extensions([]).id == "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
    )
    agent = Schematic.for_extensions(["siderolabs/qemu-guest-agent"])
    assert agent.id == "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"
    arguments = Schematic((), ("noapic", "nolapic"))
    assert arguments.id == "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c"


def test_order_and_repeats_do_not_matter():
    assert Schematic.for_extensions(
        ["siderolabs/b", "siderolabs/a", "siderolabs/b"]
    ) == Schematic.for_extensions(["siderolabs/a", "siderolabs/b"])


def test_each_pool_adds_to_the_clusters_extensions(tmp_path):
    pools = {
        "plain": {},
        "store": {"extensions": [ISCSI], "kernelArgs": ["b=1", "a"]},
        "metal": {"addresses": ["127.64.1.200"]},
        "qemu": {"addresses": ["127.64.1.201"], "extensions": [AGENT]},
    }
    cluster = fleets.plan(fleets.tenant(tmp_path, extensions=[AGENT], pools=pools)).cluster
    assert schematics_by_name(cluster) == {
        "extensions": Schematic((AGENT,)),
        "pool-store": Schematic((ISCSI, AGENT), ("b=1", "a")),
        "static-extensions": Schematic(()),
        "pool-qemu": Schematic((AGENT,)),
    }


@pytest.mark.parametrize(
    "argument",
    ["console=ttyS0,115200n8", "vfio-pci.ids=10de:1eb8", "-selinux", "pti=off", "acpi_osi=!", "isolcpus=2-7"],
)
def test_usual_kernel_arguments_are_accepted(argument):
    assert ARGUMENT.validate_python(argument) == argument


@pytest.mark.parametrize(
    ("argument", "words"),
    [
        ("a=1 b=2", "one kernel argument"),
        ("Off", "one kernel argument"),
        ("talos.experimental.wipe=system", "relies on"),
        ("-talos.platform", "relies on"),
        ("talos.halt_if_installed=1", "relies on"),
        ("-pti", "does not boot without `pti`"),
        ("-pti=on", "does not boot without `pti`"),
        ("-slab_nomerge", "does not boot without `slab_nomerge`"),
        ("acpi_osi=", "drops the `=`"),
    ],
)
def test_other_kernel_arguments_are_refused(tmp_path, argument, words):
    with pytest.raises(FileError, match=rf"kernelArgs\[0\]: .*{words}"):
        fleets.tenant(tmp_path, controlPlane={"kernelArgs": [argument]})


@pytest.mark.parametrize(
    "arguments",
    ["hugepagesz=1G hugepages=4 hugepagesz=2M hugepages=512", "hugepages=512 hugepagesz=1G hugepages=4"],
)
def test_huge_pages_whose_order_talos_would_change_are_refused(tmp_path, arguments):
    with pytest.raises(FileError, match=r"kernelArgs: .*`machine.sysfs`"):
        fleets.tenant(tmp_path, controlPlane={"kernelArgs": arguments.split()})


@pytest.mark.parametrize(
    "arguments",
    [
        "default_hugepagesz=1G hugepagesz=1G hugepages=4",
        "console=tty0 nosmt console=ttyS0",
        "hugepagesz=2M hugepagesz=1G hugepages=4",
    ],
)
def test_arguments_that_keep_their_meaning_when_grouped_are_accepted(tmp_path, arguments):
    tenant = fleets.tenant(tmp_path, controlPlane={"kernelArgs": arguments.split()})
    assert tenant.spec.control_plane.kernel_args == arguments.split()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.from_regex(r"-?[anoy][-o:=,*!#\[\] 1]{0,4}", fullmatch=True))
def test_yaml_writes_each_accepted_kernel_argument_without_quotes(argument):
    try:
        ARGUMENT.validate_python(argument)
    except ValidationError:
        return
    assert yaml.safe_dump([argument]) == f"- {argument}\n"
