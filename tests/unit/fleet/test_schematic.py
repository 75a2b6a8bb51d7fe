from tenantry.fleet.plan.schematic import Schematic


def test_ids_are_those_that_the_factory_publishes():
    assert (
        Schematic.for_extensions([]).id == "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"
    )
    agent = Schematic.for_extensions(["siderolabs/qemu-guest-agent"])
    assert agent.id == "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515"


def test_order_and_repeats_do_not_matter():
    assert Schematic.for_extensions(
        ["siderolabs/b", "siderolabs/a", "siderolabs/b"]
    ) == Schematic.for_extensions(["siderolabs/a", "siderolabs/b"])
