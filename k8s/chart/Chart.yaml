apiVersion: v2
name: rbd-sidecar
description: Grows the Ceph RBD volumes of claims that ask for more, through librbd
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.17.0-0"
