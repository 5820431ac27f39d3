"""SQLite: one writer with group commit, and read-only readers."""
