"""Filters, sampling and threading for volumes as tensors. Knows nothing of models or of CT."""
