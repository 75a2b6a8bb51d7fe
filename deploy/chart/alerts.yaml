groups:
  - name: tenantry
    rules:
      - alert: TenantryDown
        expr: absent(tenantry_site_held)
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "No controller reports metrics."}
      - alert: TenantrySiteUnattended
        expr: max by (site) (tenantry_site_held) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica holds site {{ $labels.site }}."}
      # An image that is older than the chart reports no intervals, so these two fall back on the defaults.
      - alert: TenantrySiteUnreadable
        expr: >-
          time() - max by (site) (tenantry_site_read_timestamp_seconds)
          > scalar(max(tenantry_sweep_interval_seconds) or vector(60)) + 540
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Site {{ $labels.site }} does not answer."}
      - alert: TenantProjectUnreadable
        expr: max by (tenant) (tenantry_project_readable) == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The project of {{ $labels.tenant }} cannot be read, so it is not healed."}
      - alert: TenantryGitUnreachable
        expr: >-
          time() - min(
            (tenantry_fetch_timestamp_seconds + tenantry_fetch_interval_seconds) or (tenantry_fetch_timestamp_seconds + 60)
          ) > 840
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The fleet's repository does not answer."}
      - alert: TenantryFleetInvalid
        expr: min(tenantry_fleet_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The newest commit cannot be used, so nothing is applied."}
      - alert: TenantNotReady
        expr: max by (tenant) (tenantry_tenant_condition{type="Ready", status="False"})
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "Tenant {{ $labels.tenant }} is not ready."}
      - alert: TenantNotApplied
        expr: max by (tenant) (tenantry_tenant_failures > 0 or tenantry_tenant_state{state=~"InvalidFile|Missing|Damaged|Held"})
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Tenant {{ $labels.tenant }} is not as Git has it."}
      - alert: TenantDrifted
        expr: max by (tenant) (tenantry_tenant_condition{type="Drifted", status="True"})
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Tenant {{ $labels.tenant }} was changed by hand."}
      - alert: TenantOrphaned
        expr: max by (tenant) (tenantry_tenant_state{state="Orphaned"})
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Tenant {{ $labels.tenant }} runs without a file."}
      - alert: TenantCertificateExpiring
        expr: min by (tenant) (tenantry_tenant_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A client certificate of {{ $labels.tenant }} was not renewed."}
      - alert: TenantBackupFailing
        # `increase` extrapolates, so one failure counts as a little more than 1.
        expr: sum by (site) (round(increase(tenantry_runs_total{action="backup", outcome="failed"}[3h]))) > 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Backups on site {{ $labels.site }} fail."}
