apiVersion: v2
name: kubefan
description: Shared list/watch for Kubernetes
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.34.0-0"
