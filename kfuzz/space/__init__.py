"""Conditions, the solver, and the set of cases that a run may draw."""
