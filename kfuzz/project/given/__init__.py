"""The user's own cases: the layers of a network, or a list of cases or of their shapes."""
