"""Chooses the next case, and tracks which coverage bins the cases have hit.

A *point* is a case's knobs, without data. A *draw* is a point as Hypothesis generated it. A *space*
or *region* is the set of points that meet some conditions.
"""
