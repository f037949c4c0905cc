"""What runs next: the run loop, its queue, pruning, calibration, the budget and resuming."""
