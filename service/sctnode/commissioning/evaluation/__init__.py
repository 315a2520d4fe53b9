"""Scoring models on a set's held-out patients, and the commissioning report."""
