"""Turns a failing case into a finding: shrinks it, learns its trigger, and tells bugs apart."""
