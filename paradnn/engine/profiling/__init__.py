"""Where a step's time goes, from a profiler trace and the compiled program."""
