"""A running sandbox whose site is KubeVirt, and what the host cluster's administrator can see there."""

from tests.support.site import Cluster, Site


class KubeVirtSandbox(Site):
    """The host cluster is `management`, as its administrator has it."""

    kind = "kubevirt"

    @property
    def provisioner(self):
        """The host cluster with the fleet's own kubeconfig, by way of the site's endpoint."""
        return Cluster(self, self.env["KUBEVIRT_KUBECONFIG"])

    @property
    def previewer(self):
        return Cluster(self, self.env["SANDBOX_PREVIEW_KUBECONFIG"])

    def named(self, kind, namespace):
        """Returns the host cluster's objects of a kind, such as `vm`, `vmi` or `dv`, by name."""
        return {each["metadata"]["name"]: each for each in self.management.get(kind, "-n", namespace)}

    def is_a_write(self, request):
        is_only_a_question = "dryRun" in request["query"] or request["path"].endswith("reviews")
        return request["method"] != "GET" and not is_only_a_question

    def requests_that_misfit(self):
        """The real API server has held each one to its schema."""
        return []
