"""The objects that can go with a synthetic CT: a structure set, a registration and a report of the checks."""
