"""Changes workers: all at once if nothing restarts, and otherwise `maxUnavailable` of a pool at a time."""

from collections.abc import Sequence
from itertools import groupby

from tenantry.clients.talos.node import ConfigChange, Stage
from tenantry.clients.waiting import WARNING, TemporaryError, refuse_if_cancelled
from tenantry.provider.rollout.kubernetes_nodes import KubernetesNodes
from tenantry.provider.rollout.node_operations import NodeOperation
from tenantry.provider.rollout.steps import Steps
from tenantry.provider.rollout.target import Target


class Workers:
    def __init__(self, steps: Steps, kubernetes: KubernetesNodes) -> None:
        self._steps = steps
        self._kubernetes = kubernetes

    def join(self, due: Sequence[Target]) -> list[Target]:
        """Joins the new nodes among `due` all at once, and returns those that had joined before."""
        self._steps.reset_deadline()
        # A Node of a new machine's name is a predecessor's, and carries its providerID.
        return self._steps.configure_new(
            due, prepare=self._kubernetes.delete_node, unregistered=self._kubernetes.unregistered
        )

    def roll_out(self, targets: Sequence[Target], operation: NodeOperation) -> None:
        """Applies an operation to the workers that need it. One that must reboot is drained first."""
        if not targets:
            return
        needs = dict(
            zip(
                (each.name for each in targets),
                self._steps.in_parallel(operation.needed, targets),
                strict=True,
            )
        )
        states = self._kubernetes.states()

        def was_begun(target: Target) -> bool:
            return target.name in states and states[target.name].is_drained

        def restarts(target: Target) -> bool:
            kubelet = states[target.name].kubelet if target.name in states else None
            is_new_kubelet = (
                needs[target.name] is ConfigChange.LIVE
                and kubelet
                and not self._kubernetes.is_wanted_kubelet(target, kubelet)
            )
            return needs[target.name] is ConfigChange.REBOOT or was_begun(target) or bool(is_new_kubelet)

        def restart(target: Target) -> None:
            with self._kubernetes.in_hand(target, drain=needs[target.name] is ConfigChange.REBOOT):
                if needs[target.name] is not ConfigChange.NONE:
                    operation.apply(target)
                self._kubernetes.await_return(target, as_configured=operation.sets_config)
                self._kubernetes.put_in_service(target)

        refuse_if_cancelled("it changed the workers")
        self._steps.in_parallel(
            operation.apply,
            [each for each in targets if needs[each.name] is ConfigChange.LIVE and not restarts(each)],
        )
        # What a killed run left drained counts against `maxUnavailable`, so it is finished first.
        queue = sorted(filter(restarts, targets), key=lambda each: (not was_begun(each), each.spec.pool))
        for _, group in groupby(queue, lambda each: each.spec.pool):
            pool = list(group)
            for first in range(0, len(pool), size := pool[0].spec.max_unavailable):
                self._steps.reset_deadline()
                self._steps.in_parallel(restart, pool[first : first + size])

    def reset(self, target: Target) -> bool:
        """Resets a node that has its config. Warns and returns False if the node does not answer.

        It returns False for one with user data too, which would read that and join again.
        """
        if target.spec.boots_configured:
            return False
        try:
            if target.node.stage() is Stage.CONFIGURED and target.node.hostname() == target.name:
                target.node.reset_for_reuse()
                self._steps.wait(
                    f"{target.name} was not reset",
                    lambda: [f"{target.name} still runs"] if target.answers_at_its_address() else [],
                )
        except TemporaryError as error:
            self._steps.progress(
                f"{WARNING}{error}. It was not reset, so its disk may hold the cluster's keys."
            )
            return False
        return True
