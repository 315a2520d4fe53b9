"""Jobs: their state changes, their readiness, the scheduler that moves them, and what a person can do to them."""
