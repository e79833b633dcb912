# Prometheus alert rules for kubefan. They rest on no job name.
groups:
- name: kubefan
  rules:
  - alert: KubefanAbsent
    expr: absent(kubefan_upstream_watches)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No kubefan gateway is being scraped.
      description: Either every replica is down, and what is behind kubefan has lost the API, or Prometheus may not get /kubefan/metrics.

  - alert: KubefanReplicaDown
    expr: up == 0 and on (job, instance) max_over_time(kubefan_upstream_watches[1h])
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A kubefan gateway cannot be scraped.
      description: The other replicas carry the callers of {{ $labels.instance }}. See whether it has run out of memory.

  - alert: KubefanUpstreamUnreachable
    expr: kubefan_upstream_reachable == 0
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: A kubefan gateway gets no answer from kube-apiserver.
      description: Watches on {{ $labels.instance }} get no changes, and writes and consistent reads get 503. kubefan top shows the error.

  - alert: KubefanMirrorNotFollowing
    expr: kubefan_mirror_following == 0 unless on (job, instance) kubefan_upstream_reachable == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A kubefan mirror is not being kept current.
      description: kube-apiserver answers {{ $labels.instance }}, but the watch of {{ $labels.resource }} does not open or fill. The log says why at -v=2.

  - alert: KubefanMirrorMismatch
    expr: increase(kubefan_mirror_mismatches_total[30m]) > 0
    labels: {severity: warning}
    annotations:
      summary: A kubefan mirror has contradicted kube-apiserver.
      description: The mirror on {{ $labels.instance }} has been dropped, and its watchers told to list again. Unless etcd was restored, report it with the log.

  - alert: KubefanMirrorsRefilling
    expr: |
      increase(kubefan_completed_fills_total[30m]) > on (job, instance) 10 + 5 * count by (job, instance) (kubefan_mirror_objects)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A kubefan gateway keeps filling its mirrors.
      description: Each fill by {{ $labels.instance }} costs kube-apiserver a list. The log says why each mirror stopped at -v=1.

  - alert: KubefanMemoryNearLimit
    expr: |
      sum by (job, instance) (kubefan_mirror_bytes) / on (job, instance) (0.75 * kubefan_memory_limit_bytes) > 0.85
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A kubefan gateway's mirrors are about to outgrow its memory limit.
      description: Objects take {{ $value | humanizePercentage }} of their share on {{ $labels.instance }}. At 100% the largest resource is forwarded. Give it more memory.

  - alert: KubefanResourceTooLarge
    # The window spans the tries to fill it again.
    expr: max_over_time(kubefan_resource_unmirrored{reason="TooLarge"}[5m])
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A resource does not fit in a kubefan gateway.
      description: All reads of {{ $labels.resource }} on {{ $labels.instance }} go to kube-apiserver. Give it more memory.

  - alert: KubefanProofsTimingOut
    expr: rate(kubefan_proof_timeouts_total[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: A kubefan gateway cannot prove its mirrors fresh.
      description: Consistent reads on {{ $labels.instance }} wait for seconds, and are then forwarded or get 503. See whether kube-apiserver or etcd is overloaded.

  - alert: KubefanRequestsFailing
    expr: |
      rate(kubefan_failed_requests_total[5m]) / sum without (source) (rate(kubefan_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: kubefan is answering requests with 5xx.
      description: The share is {{ $value | humanizePercentage }} on {{ $labels.instance }}. Its log names at the start any permission that it lacks.

  - alert: KubefanCallersLimited
    expr: rate(kubefan_limited_requests_total[5m]) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: kubefan keeps refusing requests that are over a limit.
      description: On {{ $labels.instance }}, kubefan top shows who gets 429. The answer names the limit.

  - alert: KubefanCertificateExpiring
    expr: kubefan_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
    for: 1h
    labels: {severity: warning}
    annotations:
      summary: A kubefan serving certificate expires within a week.
      description: That of {{ $labels.instance }} has {{ $value | humanizeDuration }} left. A new one is taken up without a restart.

  - alert: KubefanNodeStale
    expr: kubefan_node_stale_copies > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: A kubefan node serves objects that it cannot keep current.
      description: The node API at {{ $labels.instance }} has lost its watches of the upstream.
