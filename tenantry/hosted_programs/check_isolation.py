"""Proves by real connections that a NetworkPolicy is in force for the pod that runs it.

A connection that fails proves nothing by itself, since the target may be down. So each round also dials
ports that are allowed, on the same address, before and after. The target binds its forbidden ports first.

Two things can lie outside the namespace's policies, so they are tried too. Kubernetes lets a network plugin
exempt a pod's own node, and a plugin's cluster-wide rules often open the cluster's API to every pod.
"""

import os
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from enum import IntEnum
from itertools import compress
from typing import NamedTuple

import click

_CONTROL_SECONDS = 2.0
_LEAST_SILENCE_SECONDS = 0.4
# A forbidden port is given this many times as long as the control took, for a slow or busy network.
_PATIENCE = 10
# One lost packet must not pass for a policy.
_ATTEMPTS = 3
_PAUSE_SECONDS = 0.1

# An address and a port.
Target = tuple[str, int]


class Verdict(IntEnum):
    """The exit code."""

    ISOLATED = 0
    NOT_ENFORCED = 3
    NO_CONTROL = 4
    REACHES_NODE = 5
    REACHES_API = 6


class Round(NamedTuple):
    verdict: Verdict
    message: str


def _connects(address: str, port: int, seconds: float) -> bool:
    try:
        socket.create_connection((address, port), seconds).close()
    except OSError:
        return False
    return True


def _addresses_of(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, socket.AF_INET, socket.SOCK_STREAM)
    except OSError:
        return []
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _outside_targets(node: str | None, kubelet_port: int, api: bool) -> dict[Target, Round]:
    """Returns the operator's servers that must not answer, each with the result if it does."""
    targets = {}
    if node:
        problem = f"NetworkPolicy does not cover a pod's own node: this pod reached its kubelet at {node}"
        targets[node, kubelet_port] = Round(Verdict.REACHES_NODE, problem)
    if api:
        host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}", "") for part in ("HOST", "PORT"))
        if not (host and port.isdigit()):
            raise click.UsageError("--api needs KUBERNETES_SERVICE_HOST and _PORT, which a kubelet sets.")
        problem = f"A rule outside this namespace lets this pod reach the management cluster's API at {host}"
        targets[host, int(port)] = Round(Verdict.REACHES_API, problem)
    return targets


def _probe(
    address: str, allowed: Sequence[int], forbidden: Sequence[int], outside: Mapping[Target, Round]
) -> Round | None:
    """Returns None unless the allowed ports answer throughout."""

    def has_control() -> bool:
        return all(_connects(address, port, _CONTROL_SECONDS) for port in allowed)

    started = time.monotonic()
    if not has_control():
        return None
    silence = max(_LEAST_SILENCE_SECONDS, _PATIENCE * (time.monotonic() - started))
    targets = [*((address, port) for port in forbidden), *outside] * _ATTEMPTS
    with ThreadPoolExecutor(max(1, len(targets))) as threads:
        answers = threads.map(lambda target: _connects(target[0], target[1], silence), targets)
        answered = set(compress(targets, answers))
    if reached := [port for port in forbidden if (address, port) in answered]:
        problem = f"this pod reached {address} on port {_listed(reached)}, which a NetworkPolicy forbids"
        return Round(Verdict.NOT_ENFORCED, f"NetworkPolicy is not enforced: {problem}")
    for target, result in outside.items():
        if target in answered:
            return result
    if not has_control():
        return None
    blocked = f", and not on {_listed(forbidden)}" if forbidden else ""
    return Round(Verdict.ISOLATED, f"{address} answers on port {_listed(allowed)}{blocked}")


def _one_round(
    hosts: Sequence[str], allowed: Sequence[int], forbidden: Sequence[int], outside: Mapping[Target, Round]
) -> Round:
    for host in hosts:
        for address in _addresses_of(host):
            if result := _probe(address, allowed, forbidden, outside):
                return result
    return Round(Verdict.NO_CONTROL, f"{' or '.join(hosts)} does not answer on port {_listed(allowed)}")


def _listed(ports: Sequence[int]) -> str:
    return " and ".join(map(str, ports))


@click.command()
@click.option(
    "--host", "hosts", multiple=True, required=True, help="A target. The first that answers is used."
)
@click.option("--allowed-port", "allowed", type=click.IntRange(1, 65535), multiple=True, required=True)
@click.option("--forbidden-port", "forbidden", type=click.IntRange(1, 65535), multiple=True)
@click.option("--node", metavar="ADDRESS", help="This pod's node, whose kubelet must not answer.")
@click.option("--kubelet-port", type=click.IntRange(1, 65535), default=10250, show_default=True)
@click.option("--api", is_flag=True, help="The API of this pod's cluster must not answer.")
@click.option("--wait", default=300.0, show_default=True, help="Seconds for a target to answer.")
@click.option("--settle", default=10.0, show_default=True, help="Seconds for a policy to take effect.")
def main(
    hosts: Sequence[str],
    allowed: Sequence[int],
    forbidden: Sequence[int],
    node: str | None,
    kubelet_port: int,
    api: bool,
    wait: float,
    settle: float,
) -> None:
    """Succeeds once a target answers on the allowed ports, and on none of the forbidden ones."""
    # A container's first process ignores a signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    outside = _outside_targets(node, kubelet_port, api)
    deadlines = {Verdict.NO_CONTROL: time.monotonic() + wait}
    while (result := _one_round(hosts, allowed, forbidden, outside)).verdict is not Verdict.ISOLATED:
        # Some network plugins apply a policy only a moment after the pod has started.
        if time.monotonic() >= deadlines.setdefault(result.verdict, time.monotonic() + settle):
            break
        time.sleep(_PAUSE_SECONDS)
    click.echo(result.message)
    sys.exit(result.verdict)
