apiVersion: v2
name: semel
description: Makes AI agents' tool calls take effect once. It needs your Postgres and NATS.
type: application
version: 0.1.0
