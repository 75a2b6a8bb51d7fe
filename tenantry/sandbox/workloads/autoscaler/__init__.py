"""cluster-autoscaler 1.36.1, with its provider externalgrpc."""

import os

from tenantry.sandbox.kubernetes.containers import Container


async def main(container: Container) -> None:
    # gRPC reads this as it is imported. Its handlers would run in each child that the sandbox starts.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from tenantry.sandbox.workloads.autoscaler import program

    await program.run(container)
