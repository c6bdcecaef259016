apiVersion: v2
name: idem
description: An idempotency gateway and key API, on an embedded etcd cluster or your own
type: application
version: 0.1.0
# The first with persistentVolumeClaimRetentionPolicy and matchLabelKeys on by default.
kubeVersion: ">=1.27.0-0"
