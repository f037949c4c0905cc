"""The FLOPs and bytes of a step. Nothing here imports JAX."""
