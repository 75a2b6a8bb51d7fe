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
    # The cluster's CAs are replaced once for each new value. Empty if this run replaces none.
    rotate_ca: str = ""
    # What the state keeps for a tenant that has windows: the settings that this run puts in force.
    in_force: str = ""
    # Whether the run is outside the tenant's windows, so that a node which needs a reboot is left as it is.
    defers_reboots: bool = False
    # In a run that only scales, the nodes from before it. It does not wait for one of them that is down.
    excused: tuple[str, ...] = ()
