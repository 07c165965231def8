"""The operators. A built-in one is declared when it is first needed; see `registry`."""
