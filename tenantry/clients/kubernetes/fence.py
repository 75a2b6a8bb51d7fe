"""The objects that keep a removed node from registering again.

Its kubelet's certificate cannot be revoked, so admission must refuse its Node. These policies are stable
since Kubernetes 1.30, which is the oldest that Tenantry runs.
"""

import json
from typing import Any

from lightkube.resources.admissionregistration_v1 import (
    ValidatingAdmissionPolicy,
    ValidatingAdmissionPolicyBinding,
)

FENCE_LABELS = {"tenantry/fence": "node"}
# Each node has its own pair of objects, so that no two writers share one.
FENCE_PREFIX = "tenantry-fence-"


def fence_policy(node: str) -> Any:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["nodes"]}
    validation = {
        "expression": f"object.metadata.name != {json.dumps(node)}",
        "message": f"Tenantry removed {node} from this cluster while it was out of reach",
    }
    return ValidatingAdmissionPolicy.from_dict(
        {
            "metadata": {"name": FENCE_PREFIX + node, "labels": FENCE_LABELS},
            "spec": {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]},
        }
    )


def fence_binding(node: str) -> Any:
    return ValidatingAdmissionPolicyBinding.from_dict(
        {
            "metadata": {"name": FENCE_PREFIX + node, "labels": FENCE_LABELS},
            "spec": {"policyName": FENCE_PREFIX + node, "validationActions": ["Deny"]},
        }
    )
