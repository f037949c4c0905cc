"""Step times and memory from a model's operations and a chip's datasheet, with no measurement.

docs/method/estimates.md has the method.
"""
