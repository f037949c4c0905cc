"""From a family's code to a model of pure functions, and the costs of that model."""
