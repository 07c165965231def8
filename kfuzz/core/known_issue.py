"""A known issue: a bug that is counted and reported, but fails no run."""

from dataclasses import dataclass
from enum import Enum

from kfuzz.core.finding import ACCEPTED, Finding, Trigger


class Source(Enum):
    VENDOR = "a vendor defect, which a model shows until it is repaired"
    CONFIGURATION = "a [[known]] entry"
    ACCEPTED = "an accepted finding"


@dataclass(frozen=True, eq=False, kw_only=True)
class KnownIssue:
    """A vendor defect, a `[[known]]` entry or an accepted finding.

    `engine/diagnose/known.py` decides which failures it explains.
    """

    source: Source
    name: str  # a defect's name, an entry's condition, or a finding's id
    reason: str  # what goes wrong, or why it may stay

    # The user's own issues are matched by the kind of failure and by conditions on the case.
    kind: str | None = None
    trigger: Trigger | None = None
    finding: Finding | None = None  # the accepted finding, which also has a site and a case

    # A vendor defect is identified by fixing it in the model, so these fields are only descriptive.
    strikes: str = ""  # when the defect triggers
    repair: str = ""  # what the model does instead under --fix
    origin: str = ""  # the vendor's code and version
    certainty: str = ""  # the evidence for it

    @property
    def label(self) -> str:
        """The entry for this issue in a finding's `known` field."""
        return self.name if self.source is Source.VENDOR else ACCEPTED


def vendor_defect(
    *, name: str, trigger: str, effect: str, repair: str, origin: str, certainty: str
) -> KnownIssue:
    return KnownIssue(
        source=Source.VENDOR,
        name=name,
        reason=effect,
        strikes=trigger,
        repair=repair,
        origin=origin,
        certainty=certainty,
    )


def configured_issue(kind: str, where: str, reason: str) -> KnownIssue:
    return KnownIssue(
        source=Source.CONFIGURATION, name=where, reason=reason, kind=kind, trigger=Trigger([where])
    )


def accepted_issue(finding: Finding) -> KnownIssue:
    return KnownIssue(
        source=Source.ACCEPTED,
        name=finding.id,
        reason=finding.reason,
        kind=finding.kind,
        trigger=finding.trigger,
        finding=finding,
    )


def acceptance_of(finding: Finding) -> str:
    """Return a key that identifies one acceptance of a finding.

    Acceptances from release 0.1 have no time, so the reason alone identifies them.
    """
    return f"{finding.accepted_at} {finding.reason}".strip()
