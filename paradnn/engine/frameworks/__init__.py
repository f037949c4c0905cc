"""One adapter for each framework. It turns a family into a `Model`, which is all that others see."""
