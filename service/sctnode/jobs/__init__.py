"""Jobs: their tables and states, the scheduler that moves them, and the workers that run them."""
