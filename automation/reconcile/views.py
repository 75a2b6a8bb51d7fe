"""Presents a record for `status`, the API and the pages. The encrypted credential is never part of it."""

from typing import Any

from tenantry.automation.reconcile.record import TenantRecord


def of(record: TenantRecord, *, with_runs: bool) -> dict[str, Any]:
    applied, attempt, deferred = record.applied, record.attempt, record.deferred
    conditions = sorted(
        record.conditions.items(),
        key=lambda pair: ("Synced", "Healing", "Ready", "Scaled", "Drifted").index(pair[0]),
    )
    runs = [
        {**run.model_dump(mode="json", by_alias=True), "seconds": round(run.seconds, 1)}
        for run in record.runs
    ]
    return {
        "tenant": record.tenant,
        "site": record.site,
        "tags": record.tags,
        "state": record.state,
        "commit": applied.commit if applied else "",
        "appliedAt": applied and applied.at.isoformat(),
        "backedUpAt": record.backed_up and record.backed_up.isoformat(),
        "endpoint": applied.endpoint if applied else "",
        "hosted": bool(applied and applied.is_hosted),
        "nodes": [node.name for node in applied.nodes] if applied else [],
        "pools": {
            name: {"min": pool.min, "max": pool.max, "nodes": list(pool.nodes)}
            for name, pool in (applied.pools if applied else {}).items()
        },
        "retryAt": attempt and attempt.retry_at and attempt.retry_at.isoformat(),
        "waiting": deferred
        and {"changes": deferred.changes, "until": deferred.until and deferred.until.isoformat()},
        "conditions": [{"type": kind, **each.model_dump(mode="json")} for kind, each in conditions],
        "runs": runs if with_runs else runs[:1],
    }
