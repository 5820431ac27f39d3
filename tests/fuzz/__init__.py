"""Coverage-guided fuzzing of everything that reads what another program wrote."""
