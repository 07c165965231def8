"""Helpers that write the Python lines of a binding, one module for each framework.

None of them imports a framework. The target runs the lines, in a child process.
"""
