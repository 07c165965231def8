"""From a failing case to a finding: shrinking, triage, and telling faults apart."""
