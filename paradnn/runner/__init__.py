"""The parent: what runs next, supervising the worker, the budget and resuming."""
