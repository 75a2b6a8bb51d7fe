"""Works out a cluster's health from what its watches show."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from tenantry.fleet.health.readiness import ExpectedNode, Workload, missing_workload_problem, node_problems

# How `controller_problems` words a DaemonSet's shortfall: from a watch, and from a check that sees its pods.
_SHORTFALL = re.compile(
    r"DaemonSet \S+ in the tenant cluster has (?P<available>\d{1,9}) of (?P<wanted>\d{1,9}) "
)
_STARTING_POD = re.compile(r"Pod (?P<owner>\S+)-(?P<pod>\w+) in the tenant cluster is not running ")


@dataclass(frozen=True, slots=True)
class Sighting:
    """What a watch shows of a tenant's own cluster."""

    problems: tuple[str, ...] = ()
    # If False, the one problem says why not.
    answers: bool = True


def sighting_of(
    nodes: Sequence[ExpectedNode],
    workloads: Sequence[Workload],
    found: Mapping[tuple[str, str], Sequence[str]],
) -> Sighting:
    """`found` has the problems of each object that exists, by its namespace and name."""
    problems: list[str] = []
    for node in nodes:
        problems += found.get(("", node.name), node_problems([node], {}))
    for each in workloads:
        problems += found.get((each.namespace, each.name), [missing_workload_problem(each)])
    return Sighting(tuple(problems))


def apart_from_nodes(problems: Sequence[str], names: Collection[str]) -> list[str]:
    openings = tuple(f"Node {name} " for name in names)
    return [each for each in problems if not each.startswith(openings)]


def apart_from_resizing(
    problems: Sequence[str], applied: Sequence[ExpectedNode], planned: Collection[str], *, excuses_pods: bool
) -> list[str]:
    """Leaves out the problems that a run causes on purpose, on its way to the planned nodes.

    With `excuses_pods`, each DaemonSet may lack a pod for each node that joins or leaves.
    """
    before = {each.name for each in applied}
    most = len(before.symmetric_difference(planned)) if excuses_pods else 0
    starting = Counter(
        owner for owner, _ in {found.groups() for found in map(_STARTING_POD.match, problems) if found}
    )

    def is_intended(problem: str) -> bool:
        if found := _SHORTFALL.match(problem):
            return most > 0 and int(found["wanted"]) - int(found["available"]) <= most
        if found := _STARTING_POD.match(problem):
            return starting[found["owner"]] <= most
        return False

    return [each for each in apart_from_nodes(problems, before.difference(planned)) if not is_intended(each)]


def problems_seen(
    sighting: Sighting | None,
    controllers: Sequence[Workload],
    in_management: Callable[[Workload], Sequence[str] | None],
) -> list[str] | None:
    """Returns a cluster's problems, or None if it has none that are seen, but a part of it is not seen.

    `sighting` is None, and `in_management` returns None, while that watch is not current.
    """
    outside = {each: in_management(each) for each in controllers if each.cluster == "management"}
    if sighting and not sighting.answers:
        # A hosted control plane's workloads may show why.
        hosted = (problem for each, found in outside.items() if each.is_hosted for problem in found or ())
        return [*hosted, *sighting.problems]
    parts = [sighting.problems if sighting else None, *outside.values()]
    problems = [problem for part in parts for problem in part or ()]
    return problems if problems or None not in parts else None
