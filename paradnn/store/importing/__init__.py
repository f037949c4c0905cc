"""Other tools' results, turned into records."""
