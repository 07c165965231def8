"""Fixed suites: choosing their cases, writing them, and checking the outputs that come back."""
