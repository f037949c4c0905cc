"""What to measure: families and their axes, variants, sweep files and their order."""
