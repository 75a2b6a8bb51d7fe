import asyncio

import pulumi

from tenantry.clients.waiting import WARNING
from tenantry.components.checks import progress_of


def test_a_checks_warning_is_kept_and_its_other_progress_is_not(monkeypatch):
    logged = []
    for level in ("info", "warn"):

        def log(message, _, ephemeral=False, level=level):
            logged.append((level, message, ephemeral))

        monkeypatch.setattr(pulumi.log, level, log)

    async def check():
        progress = progress_of(None)
        await asyncio.to_thread(progress, "waiting for etcd")
        await asyncio.to_thread(progress, f"{WARNING}etcd was full")

    # With a factory, it leaves the thread's own loop to Pulumi.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(check())

    assert logged == [("info", "waiting for etcd", True), ("warn", "etcd was full", False)]
