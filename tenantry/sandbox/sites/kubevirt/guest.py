"""What a launcher knows of the guest in it, and tells virt-handler."""

from dataclasses import dataclass

from tenantry.sandbox.kubernetes.client import Json


@dataclass
class Guest:
    # Its sockets, cores and threads.
    topology: Json
    # Why its domain cannot be defined.
    problem: str = ""
    has_started: bool = False
    has_shut_down: bool = False
