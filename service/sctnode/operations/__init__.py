"""Keeping a node over the years: alerts, retention, erasure, backup and restore."""
