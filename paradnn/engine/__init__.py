"""Inside a worker: building a step, counting its cost and timing it. Only this imports JAX."""
