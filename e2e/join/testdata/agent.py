"""Reads as a small controller would, and prints the pod that it was given the name of."""

import sys

from kubernetes import client, config, watch

config.load_incluster_config()
core = client.CoreV1Api()
namespace, name = sys.argv[1:]

core.list_namespace()
core.list_node()
core.list_service_for_all_namespaces()
core.list_pod_for_all_namespaces(limit=500)
pods = core.list_namespaced_pod(namespace, field_selector="metadata.name=" + name)
core.read_namespaced_pod(name, namespace)
for _ in watch.Watch().stream(core.list_namespaced_pod, namespace, resource_version=pods.metadata.resource_version, timeout_seconds=1):
    pass
for event in watch.Watch().stream(core.list_namespaced_pod, namespace, timeout_seconds=1):
    if event["type"] == "ADDED" and event["object"].metadata.name == name:
        print(name)
