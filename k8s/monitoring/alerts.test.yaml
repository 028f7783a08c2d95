# promtool test rules k8s/monitoring/alerts.test.yaml
rule_files: [../chart/alerts.yaml]
tests:
  - name: a replica stays down; a restart does not alert
    interval: 1m
    input_series:
      - {series: 'up{job="rbd-sidecar", instance="restarted"}', values: 1 0 0 1x20}
      - {series: 'up{job="rbd-sidecar", instance="dead"}', values: 1 0x20}
    alert_rule_test:
      - {alertname: RbdSidecarDown, eval_time: 2m}
      - alertname: RbdSidecarDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: rbd-sidecar, instance: dead}
            exp_annotations: &down {summary: "An rbd-sidecar does not answer, or Prometheus finds none."}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - alertname: RbdSidecarDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, job: rbd-sidecar}
            exp_annotations: *down

  - name: the lead is handed over, and later lost
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_leader{instance="a"}', values: 1x4 0x30}
      - {series: 'rbd_sidecar_leader{instance="b"}', values: 0x5 1x9 0x20}
    alert_rule_test:
      - {alertname: RbdSidecarNoLeader, eval_time: 15m}
      - alertname: RbdSidecarNoLeader
        eval_time: 22m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No replica runs the controllers, so no claim is served."}

  - name: an install without controllers needs no leader
    interval: 1m
    input_series:
      - {series: rbd_sidecar_leader, values: 0x30}
    alert_rule_test:
      - {alertname: RbdSidecarNoLeader, eval_time: 30m}

  - name: a claim waits, and is then served
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_oldest_claim_wait_seconds{instance="leader"}', values: 0+60x20 0x5}
      - {series: 'rbd_sidecar_oldest_claim_wait_seconds{instance="standby"}', values: 0x26}
    alert_rule_test:
      - {alertname: RbdSidecarClaimStuck, eval_time: 15m}
      - alertname: RbdSidecarClaimStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A claim has waited 20m 0s for its volume to grow.}
      - {alertname: RbdSidecarClaimStuck, eval_time: 22m}

  - name: claims stay unprovisioned while their reason changes; a short failure does not alert
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_claims_unprovisioned{reason="ceph"}', values: 1x4 0x4 2x9 0x20}
      - {series: 'rbd_sidecar_claims_unprovisioned{reason="pool_full"}', values: 0x19 2x20}
    alert_rule_test:
      - {alertname: RbdSidecarProvisioningStuck, eval_time: 20m}
      - alertname: RbdSidecarProvisioningStuck
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Claims that cannot be provisioned: 2."}

  - name: a volume stays undeleted for an hour, and then goes
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_volumes_undeleted{reason="image_in_use"}', values: 1x70 0x10}
    alert_rule_test:
      - {alertname: RbdSidecarDeletionStuck, eval_time: 50m}
      - alertname: RbdSidecarDeletionStuck
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Released volumes that cannot be deleted: 1."}
      - {alertname: RbdSidecarDeletionStuck, eval_time: 75m}

  - name: in-tree volumes are left across a change of leader, and are then moved
    interval: 5m
    input_series:
      - {series: 'rbd_sidecar_in_tree_volumes{instance="a"}', values: 27x100 0x220}
      - {series: 'rbd_sidecar_in_tree_volumes{instance="b"}', values: 0x101 27x200 0x20}
    alert_rule_test:
      - {alertname: RbdSidecarInTreeVolumesLeft, eval_time: 23h}
      - alertname: RbdSidecarInTreeVolumesLeft
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations: {summary: "Volumes that Kubernetes 1.31 cannot mount: 27."}
      - {alertname: RbdSidecarInTreeVolumesLeft, eval_time: 26h}

  - name: Ceph stays away, with a retry every five minutes
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_operations_total{outcome="CLUSTER_UNREACHABLE"}', values: 0 1x4 2x4 3x4 4x4 5x4}
    alert_rule_test:
      - alertname: RbdSidecarCephUnreachable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Operations keep failing because Ceph does not answer.}

  - name: one timeout and callers' own mistakes do not alert
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_operations_total{outcome="CEPH_TIMEOUT"}', values: 0 1x30}
      - {series: 'rbd_sidecar_operations_total{outcome="IMAGE_NOT_FOUND"}', values: 0+5x30}
    alert_rule_test:
      - {alertname: RbdSidecarCephUnreachable, eval_time: 5m}
      - {alertname: RbdSidecarCephUnreachable, eval_time: 17m}
      - {alertname: RbdSidecarOperationsFailing, eval_time: 17m}

  - name: one full pool alerts at once, and for half an hour
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_operations_total{outcome="POOL_FULL"}', values: 0 0 1x40}
    alert_rule_test:
      - alertname: RbdSidecarOperationsFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: POOL_FULL}
            exp_annotations: {summary: "Operations fail with POOL_FULL, which a retry will not cure."}
      - {alertname: RbdSidecarOperationsFailing, eval_time: 35m}

  - name: a burst of refusals passes; steady ones alert
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_operations_total{outcome="OVERLOADED"}', values: 0 50x40}
      - {series: 'rbd_sidecar_rejected_requests_total{reason="OVERLOADED"}', values: 0x19 1+1x20}
    alert_rule_test:
      - {alertname: RbdSidecarOverloaded, eval_time: 12m}
      - alertname: RbdSidecarOverloaded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Calls keep being refused because a limit is reached.}

  - name: a pool that fills within three days alerts; one that takes a month does not
    interval: 5m
    input_series:
      - {series: 'rbd_sidecar_pool_available_bytes{fsid="a", pool="quick"}', values: 500-1x100}
      - {series: 'rbd_sidecar_pool_available_bytes{fsid="a", pool="slow"}', values: 9000-1x100}
    alert_rule_test:
      - alertname: RbdSidecarPoolWillFill
        eval_time: 8h
        exp_alerts:
          - exp_labels: {severity: warning, fsid: a, pool: quick}
            exp_annotations: {summary: "At the rate of the last six hours, pool quick is full within three days."}

  - name: more is held than a pool has room for, and a hold does not end
    interval: 1m
    input_series:
      - {series: rbd_sidecar_held_bytes, values: 1024x30 4096x60}
      - {series: rbd_sidecar_pool_available_bytes, values: 2048x90}
      - {series: 'rbd_sidecar_held_volumes{state="overdue"}', values: 1x90}
    alert_rule_test:
      - {alertname: RbdSidecarMuchIsHeld, eval_time: 30m}
      - {alertname: RbdSidecarHoldOverdue, eval_time: 30m}
      - alertname: RbdSidecarMuchIsHeld
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The volumes of deleted claims may take 4kiB, which no quota counts."}
      - alertname: RbdSidecarHoldOverdue
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Held volumes that cannot be handed back: 1."}

  - name: claims that may not grow, and a source that is silent
    interval: 1m
    input_series:
      - {series: 'rbd_sidecar_autogrow_claims{state="at_limit"}', values: 0x5 2x20}
      - {series: 'rbd_sidecar_autogrow_claims{state="quota"}', values: 0x5 3x20}
      - {series: 'rbd_sidecar_autogrow_claims{state="watched"}', values: 9x25}
      - {series: rbd_sidecar_autogrow_source_silent_seconds, values: 0+60x25}
    alert_rule_test:
      - {alertname: RbdSidecarClaimAtLimit, eval_time: 5m}
      - {alertname: RbdSidecarGrowthRefused, eval_time: 5m}
      - {alertname: RbdSidecarFiguresSilent, eval_time: 5m}
      - alertname: RbdSidecarClaimAtLimit
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Claims that are filling and have reached their limit: 2."}
      - alertname: RbdSidecarGrowthRefused
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, state: quota}
            exp_annotations: {summary: "Claims that are filling and may not grow (quota): 3."}
      - alertname: RbdSidecarFiguresSilent
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Prometheus gives none of kubelet's figures, so no claim grows by itself."}
