"""Works out a cluster's health from what its watches show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from tenantry.fleet.health.readiness import ExpectedNode, Workload, missing_workload_problem, node_problems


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
