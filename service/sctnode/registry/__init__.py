"""The model registry: the node's bundles, their commissionings, and which one is active."""
