"""Plans for serving and training a model with a tuned stack, such as vLLM or MaxText."""
