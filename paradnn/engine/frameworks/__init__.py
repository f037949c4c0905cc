"""One adapter for each framework. It gives a `Model`, which is all that other code sees."""
