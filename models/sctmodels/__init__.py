"""Networks, simulation and training for synthetic CT. Arrays in, arrays out, indexed [z, y, x]."""
