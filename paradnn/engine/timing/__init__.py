"""Timing steps and single operations."""
