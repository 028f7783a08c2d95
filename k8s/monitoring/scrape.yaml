# For a Prometheus that runs in the cluster. It finds the sidecar by its container's name, so it
# serves the chart, the controller manager's pod and a provisioner's pod alike.
scrape_configs:
  - job_name: rbd-sidecar
    # The label `namespace` of a claim's series is the claim's, and not the pod's.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_name], regex: rbd-sidecar, action: keep}
      - {source_labels: [__meta_kubernetes_pod_ip], regex: '([0-9.]+)', replacement: '$1:9928', target_label: __address__}
      - {source_labels: [__meta_kubernetes_pod_ip], regex: '(.*:.*)', replacement: '[$1]:9928', target_label: __address__}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
