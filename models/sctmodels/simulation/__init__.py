"""Simulated patients and cone-beam scans of them, for training and tests."""
