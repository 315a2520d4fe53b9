"""A patient's course of treatment: its fractions, and the dose of the day."""
