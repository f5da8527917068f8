apiVersion: v2
name: sandpen
description: Isolated Linux boxes for AI agents, as pods
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
