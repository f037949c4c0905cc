"""Step times and memory of variants that were not measured. docs/prediction.md has the method."""
