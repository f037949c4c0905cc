"""Timing the candidates of `costs.tuning` on their probes."""
