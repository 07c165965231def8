"""Helpers for bindings: the lines of Python that run an operator on a framework.

There is one module for each framework, and none imports it. The target runs the lines, in a child
process.
"""
