"""Brings records that an earlier release stored up to date."""

from kfuzz.core.finding import Finding


def upgrade_finding(finding: Finding) -> None:
    """Set aside a trigger that its own check refuted, which release 0.2 kept as if it held.

    An accepted finding keeps it, because there it is the scope that the user agreed to.
    """
    if finding.trigger and finding.trigger.is_refuted and not finding.known:
        finding.guess, finding.trigger = finding.trigger, None
