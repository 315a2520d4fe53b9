"""The objects that can go with a synthetic CT: structure sets, registrations and a report of the checks."""
