"""Where tasks run: a process, this process, a Dask cluster or several hosts."""
