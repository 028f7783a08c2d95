# A Prometheus rule file; the chart's PrometheusRule holds the same. docs/monitoring.md has the remedies.
groups:
  - name: rbd-sidecar
    rules:
      - alert: RbdSidecarDown
        expr: up{job="rbd-sidecar"} == 0 or absent(up{job="rbd-sidecar"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An rbd-sidecar does not answer, or Prometheus finds none.

      # An install without controllers never has a leader, and is healthy.
      - alert: RbdSidecarNoLeader
        expr: max(rbd_sidecar_leader) == 0 and max(max_over_time(rbd_sidecar_leader[1d])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica runs the controllers, so no claim is served.

      - alert: RbdSidecarClaimStuck
        expr: max(rbd_sidecar_oldest_claim_wait_seconds) > 900
        labels: {severity: warning}
        annotations:
          summary: A claim has waited {{ $value | humanizeDuration }} for its volume to grow.

      - alert: RbdSidecarProvisioningStuck
        expr: sum(rbd_sidecar_claims_unprovisioned) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Claims that cannot be provisioned: {{ $value }}."

      - alert: RbdSidecarDeletionStuck
        expr: sum(rbd_sidecar_volumes_undeleted) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Released volumes that cannot be deleted: {{ $value }}."

      # A change of leader must not start the day again.
      - alert: RbdSidecarInTreeVolumesLeft
        expr: max(max_over_time(rbd_sidecar_in_tree_volumes[10m])) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "Volumes that Kubernetes 1.31 cannot mount: {{ $value }}."

      # Failed claims are retried minutes apart, so the window is wide. `for` outlasts it, so that
      # one failure alone does not alert.
      - alert: RbdSidecarCephUnreachable
        expr: sum(increase(rbd_sidecar_operations_total{outcome=~"CLUSTER_UNREACHABLE|CEPH_TIMEOUT"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Operations keep failing because Ceph does not answer.

      - alert: RbdSidecarOperationsFailing
        expr: |
          sum by (outcome) (increase(rbd_sidecar_operations_total{
            outcome=~"CEPH_AUTH_FAILED|CEPH_PERMISSION_DENIED|CLUSTER_MISMATCH|LOCK_OWNER_UNRESPONSIVE|POOL_FULL|INTERNAL"
          }[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Operations fail with {{ $labels.outcome }}, which a retry will not cure.

      - alert: RbdSidecarOverloaded
        expr: |
          sum(increase(rbd_sidecar_operations_total{outcome="OVERLOADED"}[5m]))
            + sum(increase(rbd_sidecar_rejected_requests_total{reason="OVERLOADED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls keep being refused because a limit is reached.

      # The rest need --claim-metrics, --hold-deletes or --autogrow.
      - alert: RbdSidecarPoolWillFill
        expr: predict_linear(max by (fsid, pool) (rbd_sidecar_pool_available_bytes)[6h:5m], 3 * 86400) < 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: At the rate of the last six hours, pool {{ $labels.pool }} is full within three days.

      - alert: RbdSidecarMuchIsHeld
        expr: max(rbd_sidecar_held_bytes) > (min(rbd_sidecar_pool_available_bytes) or vector(2 ^ 40))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The volumes of deleted claims may take {{ $value | humanize1024 }}B, which no quota counts.

      - alert: RbdSidecarHoldOverdue
        expr: max(rbd_sidecar_held_volumes{state="overdue"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Held volumes that cannot be handed back: {{ $value }}."

      - alert: RbdSidecarClaimAtLimit
        expr: max(rbd_sidecar_autogrow_claims{state="at_limit"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Claims that are filling and have reached their limit: {{ $value }}."

      - alert: RbdSidecarGrowthRefused
        expr: max by (state) (rbd_sidecar_autogrow_claims{state=~"pool|quota|failed"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Claims that are filling and may not grow ({{ $labels.state }}): {{ $value }}."

      - alert: RbdSidecarFiguresSilent
        expr: max(rbd_sidecar_autogrow_source_silent_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: Prometheus gives none of kubelet's figures, so no claim grows by itself.
