"""Gamma, dose-volume histograms, and recalculating a plan."""
