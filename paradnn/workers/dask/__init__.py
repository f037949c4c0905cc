"""Spreading a sweep over a Dask cluster."""
