"""What to measure: variants, sweep files, their order and their closed-form costs."""
