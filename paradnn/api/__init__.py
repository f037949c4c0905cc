"""The verbs that `paradnn` offers in Python. The command line calls the same ones."""
