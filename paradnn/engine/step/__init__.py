"""From a model to a compiled training or inference step, with its arrays on the devices."""
