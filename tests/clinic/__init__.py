"""Stand-ins for what surrounds a node, shared by its tests."""
