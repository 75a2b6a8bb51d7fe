"""What holds for one run of a cluster's program only, and is in none of its files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunOptions:
    # Such as "90s", in place of the fleet's `readyTimeout`.
    ready_timeout: str | None = None
    # The name of the backup that this run restores. Empty if it restores none.
    restore_from: str = ""
    # Tells this restore from earlier ones of the same backup.
    restore_id: str = ""
    # Whether it also wipes an etcd that is healthy.
    restore_force: bool = False
