"""Turns a failing case into a finding: shrinks it, learns its trigger, and tells bugs apart.

A *trial* is one checked run of a case. A *fill* is one set of input values for given knobs. A
trigger's *needs* are its conditions, which must all hold. A *symptom* is the kind and site of a
failure. docs/internals/architecture.md describes the steps.
"""
