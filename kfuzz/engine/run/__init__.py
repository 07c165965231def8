"""Units of work, their scheduling, run folders and the corpus.

A *subject* is one kernel on one target. A *unit* is 100 cases of one subject. A *tally* holds a
subject's counts, and a *draft* is a finding that is stored before its run has ended.
"""
