# Discovery only. Every target is dropped, so nothing is scraped.
scrape_configs:
- job_name: discovery
  kubernetes_sd_configs:
  - {role: pod}
  - {role: node}
  - {role: service}
  - {role: endpoints}
  relabel_configs:
  - {action: drop, source_labels: [job], regex: ".*"}
