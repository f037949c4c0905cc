"""Questions about a machine: `doctor`, the accelerator check, probes, and what fits a TPU."""
