from tenantry.automation.engine.state.deployments import without


def deployment(*resources):
    return {"secrets_providers": {"type": "passphrase"}, "resources": list(resources)}


def test_what_depends_on_a_dropped_resource_stays_and_loses_the_edge():
    rollout = {
        "urn": "rollout",
        "dependencies": ["vm-1", "vm-2"],
        "propertyDependencies": {"nodes": ["vm-1"], "power": None},
    }
    assert without(deployment({"urn": "vm-1"}, {"urn": "vm-2"}, rollout), ["vm-1"]) == deployment(
        {"urn": "vm-2"},
        {"urn": "rollout", "dependencies": ["vm-2"], "propertyDependencies": {"nodes": [], "power": []}},
    )


def test_what_cannot_exist_without_a_dropped_resource_goes_with_it():
    before = deployment(
        {"urn": "gone"},
        {"urn": "child", "parent": "gone"},
        {"urn": "served", "provider": "child::1234"},
        {"urn": "inside", "deletedWith": "served"},
        {"urn": "other", "dependencies": ["inside"]},
    )
    assert without(before, ["gone"]) == deployment({"urn": "other", "dependencies": []})
