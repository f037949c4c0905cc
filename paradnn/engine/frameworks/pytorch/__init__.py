"""PyTorch models: exported in a process of their own, and then translated to JAX."""
