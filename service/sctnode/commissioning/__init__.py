"""What a clinic does to make a model its own: training sets, evaluation and commissioning."""
