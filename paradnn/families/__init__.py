"""The built-in families: Flax modules whose fields are their axes. `spec.families` lists them."""
