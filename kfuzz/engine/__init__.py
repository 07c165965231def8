"""Search, coverage, shrinking, triage and scheduling. Knows no particular kernel."""
