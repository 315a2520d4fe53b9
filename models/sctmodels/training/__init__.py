"""Training a model on a set of aligned pairs."""
