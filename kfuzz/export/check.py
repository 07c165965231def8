"""Checks the outputs that a board or a simulator returned for an exported suite.

There is no target to run, so findings are not shrunk.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from kfuzz.core.buffers import LAYOUTS, Buffers
from kfuzz.core.case import Case, CaseWithFacts, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import error_context
from kfuzz.core.finding import Finding, Symptom, replay_command
from kfuzz.core.known_issue import KnownIssue, Source, accepted_issue
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expected, blind_share, compare, is_wholly_unchecked
from kfuzz.core.results import Subject, Summary, Tally, UnitResult
from kfuzz.core.target import Model, Target, Trace
from kfuzz.engine.comparison import Comparison, Outcome, Verdict, failure_of, outcome
from kfuzz.engine.diagnose.candidates import in_reading_order
from kfuzz.engine.diagnose.drafts import draft
from kfuzz.engine.diagnose.known import known_issues, users_issue
from kfuzz.engine.diagnose.notes import conventions_met
from kfuzz.engine.diagnose.scope import covers
from kfuzz.engine.diagnose.sorting import grouped
from kfuzz.engine.diagnose.symptoms import symptom_of
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.engine.run.corpus import Corpus, read_accepted, remembered
from kfuzz.engine.run.folder import RunFolder, default_path
from kfuzz.engine.search.coverage import Coverage
from kfuzz.export import returned, store
from kfuzz.export.formats import jsonl, npz
from kfuzz.export.suite import Entry, Suite
from kfuzz.export.write import comparison_for
from kfuzz.operators.kernel import Kernel
from kfuzz.output.reports import REPORTS
from kfuzz.project import catalogue
from kfuzz.project.current import current_project
from kfuzz.project.subjects import allowed_untested
from kfuzz.space.conditions import all_of
from kfuzz.space.truth import meeting

NAMES_SHOWN = 12


@dataclass
class OfflineTarget(Target):
    """A stand-in that gives findings the name of the target that produced the outputs."""

    name: str
    like: Target  # the target that the suite was made for

    def __post_init__(self) -> None:
        self.arithmetic = self.like.arithmetic

    def limits(self, kernel: str) -> Limits:
        return self.like.limits(kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        raise Refusal("is not connected")


def listed(names: list[str]) -> str:
    more = len(names) - NAMES_SHOWN
    shown = ", ".join(names[:NAMES_SHOWN])
    return f"{shown} and {more} more" if more > 0 else shown


def judge(
    comparison: Comparison,
    suite: Suite,
    outcomes: Mapping[str, Outcome],
    model: Model | None,
    allow_untested: float | None,
    accepted: Sequence[KnownIssue] = (),
) -> UnitResult:
    """Compare the outcomes with the suite's expected outputs, and group the failures into findings.

    There is one finding for each symptom and trigger, and it holds the group's smallest case.
    `model` is the model of the device that the suite was made for. It identifies vendor defects.
    """
    manifest, kernel, target = suite.manifest, comparison.kernel, comparison.target.name
    subject = Subject(
        kernel.name, target, where=tuple(manifest.where), allow_untested=allow_untested
    )
    tally = Tally(subject, bins=manifest.bins, narrowed_by=manifest.where)
    hits: Counter[str] = Counter()
    judged: dict[int, CaseWithFacts] = {}
    # The failing cases, grouped by the known issue that explains them, or else by symptom.
    groups: dict[KnownIssue | Symptom, dict[int, Verdict]] = {}
    for index, (name, entry) in enumerate(suite):
        got = outcomes.get(name)
        if isinstance(got, Refusal):
            tally.refused += 1
            tally.refusal = tally.refusal or str(got)
        if got is None or isinstance(got, Refusal):
            continue
        mask = 0 if is_wholly_unchecked(entry.expected) else int(manifest.cases[index].bins, 16)
        hits.update(bin_name for bit, bin_name in enumerate(manifest.bins) if mask >> bit & 1)
        judged[index] = comparison.space.with_facts(entry.case)
        failure = failure_of(kernel, entry.expected, got)
        tally.count_outputs(0 if failure else blind_share(entry.expected))
        if not failure:
            continue
        tally.failed += 1
        verdict = Verdict(failure, outcome=got)
        causes: list[KnownIssue | Symptom] = []
        if model:
            causes += _vendor_defects(kernel, model, entry, got)
        if not causes:
            facts = _trial(comparison, judged[index], verdict).facts
            symptom = symptom_of(failure, None)
            covering = (i for i in accepted if i.finding and covers(i.finding, symptom, facts))
            issue = users_issue(comparison, facts, failure.kind) or next(covering, None)
            causes.append(issue or Symptom(failure.kind, failure.site, None))
        for cause in causes:
            groups.setdefault(cause, {})[index] = verdict
    tally.cases, tally.hits = len(judged), dict(hits)
    tally.sources = {"suite": tally.cases}

    def finding_of(members: list[int], verdict: Verdict, known: list[KnownIssue]) -> Finding:
        smallest, *others = members
        is_vendors = any(issue.source is Source.VENDOR for issue in known)
        side = Comparison(kernel, model) if model and is_vendors else comparison
        finding = draft(side, judged[smallest], verdict, None, None, known)
        finding.hits = len(members)
        names = [manifest.cases[index].name for index in sorted(others)]
        alike = f" Failing the same way: {listed(names)}." if others else ""
        finding.notes = [f"This is {manifest.cases[smallest].name}.{alike}"]
        outputs = verdict.outcome if isinstance(verdict.outcome, dict) else None
        finding.notes += kernel.notes(
            judged[smallest], kernel.settings_of(comparison.target), outputs
        )
        return finding

    def passing(index: int) -> Trial:
        verdict = Verdict(outcome=outcomes[manifest.cases[index].name])
        return _trial(comparison, judged[index], verdict)

    findings = []
    coverage = Coverage(kernel, comparison.space)
    passed = [index for index in judged if all(index not in members for members in groups.values())]
    has_new = any(isinstance(cause, Symptom) for cause in groups)
    passes = list(map(passing, passed if has_new else ()))
    for cause, verdicts in groups.items():
        by_size = sorted(verdicts, key=lambda index: suite.entries[index].size)
        # Report the accepted finding, as a run does.
        if isinstance(cause, KnownIssue) and cause.finding:
            names = listed([manifest.cases[index].name for index in verdicts])
            notes = [*cause.finding.notes, f"It covers {names}."]
            findings.append(msgspec.structs.replace(cause.finding, hits=len(verdicts), notes=notes))
            continue
        if isinstance(cause, KnownIssue):
            findings.append(finding_of(by_size, verdicts[by_size[0]], [cause]))
            continue
        failures = [_trial(comparison, judged[index], verdicts[index]) for index in by_size]
        for group in grouped(coverage, failures, passes):
            members = [by_size[place] for place in group.members]
            finding = finding_of(members, verdicts[members[0]], [])
            finding.notes += conventions_met(
                comparison, [failures[place] for place in group.members], passes
            )
            if group.needs:
                needs = in_reading_order(comparison.space, group.needs)
                inside = len(members) + int(meeting(needs, [trial.facts for trial in passes]).sum())
                finding.notes.append(
                    f"It fails in {len(members)} of the {inside} cases where {all_of(*needs)}."
                )
            findings.append(finding)
    return UnitResult(tally, findings)


def _trial(comparison: Comparison, case: CaseWithFacts, verdict: Verdict) -> Trial:
    """Wrap a case and its verdict as a trial.

    A suite does not store events, so this runs the reference again to get them.
    """
    with suppress(Refusal):
        verdict = replace(verdict, events=comparison.kernel.expect(case, comparison.target).events)
    return Trial((case,), verdict)


def _vendor_defects(
    kernel: Kernel, model: Model, entry: Entry, got: Tensors | Fault
) -> list[KnownIssue]:
    """Return the vendor defects that explain `got`, if the unfixed model gives the same result."""
    case = entry.case
    shipped = outcome(model, case)
    if isinstance(got, Fault):
        if not (isinstance(shipped, Fault) and shipped.reason == got.reason):
            return []
    elif not isinstance(shipped, dict) or compare(
        {n: Expected(array) for n, array in shipped.items() if n in got or n in entry.expected}, got
    ):
        return []
    comparison = Comparison(kernel, model)
    return known_issues(comparison, case, None, comparison.judge(case))


def _acceptances(subject: Subject) -> Iterator[KnownIssue]:
    """Yield the subject's acceptances that have not lapsed in the project's corpus."""
    project = current_project()
    corpus = Corpus(project.corpus) if project.corpus else None
    for finding in filter(subject.owns, remembered(read_accepted(None, project.accepted), corpus)):
        # Only a live target could tell whether a failure needs an earlier call, or repeats.
        if finding.known and finding.repeats and not finding.after:
            yield accepted_issue(finding)


def read_suite(path: Path) -> tuple[Kernel, Suite]:
    listing = store.manifest_path(path)
    if not listing.exists():
        why = f"{listing} is missing" if path.exists() else "there is no such file or folder"
        raise UsageError(f"{path}: is not an exported suite: {why}")
    manifest = store.read_manifest(listing)
    archived = manifest.written_as == "npz"
    file = path / (npz.FILE if archived else jsonl.FILE) if path.is_dir() else path
    lines = npz.read(file) if archived else list(jsonl.read(file))
    names = [listing.name for listing in manifest.cases]
    if jsonl.digest(lines) != manifest.digest or [line.name for line in lines] != names:
        raise UsageError(f"{file}: its cases are not those that {listing} lists. Export it again.")
    with error_context(listing):
        if manifest.layout not in LAYOUTS:
            raise UsageError(f"layout: must be one of {', '.join(LAYOUTS)}")
        kernel = comparison_for(manifest.kernel, "reference").kernel
    with error_context(file):
        pairs = zip(lines, manifest.cases, strict=True)
        entries = [jsonl.entry_of(kernel.signature, line, listing.why) for line, listing in pairs]
    signature = kernel.signature
    buffers = Buffers(
        manifest.layout,
        manifest.weights,
        image_order=signature.image_order,
        output_orders=signature.output_orders,
    )
    return kernel, Suite(manifest, signature, entries, buffers)


def check_outputs(
    path: Path, outputs: Path, out: Path | None, width: int | None, allow_untested: float | None
) -> tuple[Summary, list[Finding], Path]:
    started = time.time()
    kernel, suite = read_suite(path)
    manifest = suite.manifest
    if outputs.resolve() == path.resolve():
        raise UsageError(f"{outputs}: is the suite itself. Give the outputs that came back for it.")
    results = returned.read(outputs, suite, width or manifest.width)
    problems = results.problems[:NAMES_SHOWN]
    if more := len(results.problems) - len(problems):
        problems.append(f"{outputs}: has {more} more such problems")
    if not results.outcomes:
        example = f"{manifest.cases[0].name}.{next(iter(suite.entries[0].expected))}"
        named = f", such as {example}.bin or {example}.hex" if outputs.is_dir() else ""
        raise UsageError("\n".join([f"{outputs}: has no output to check{named}", *problems]))
    if missing := [name for name, _ in suite if name not in results.outcomes]:
        problems.append(f"{outputs}: has missing or incomplete outputs for {listed(missing)}")
    # A replay on a built-in target would wrongly report the board's bug as fixed.
    target = catalogue.OFFLINE if catalogue.is_built_in(manifest.target) else manifest.target
    # A hex suite tests the user's own RTL, so vendor defects do not excuse its failures.
    model = None if manifest.written_as == "hex" else catalogue.model_of(manifest.target)
    is_named = manifest.target in (*catalogue.MODELS, *catalogue.USER_TARGETS)
    made_for = comparison_for(kernel.name, manifest.target if is_named else "reference")
    offline = OfflineTarget(target, made_for.target)
    configured = made_for.known_issues if target == made_for.target.name else ()
    comparison = Comparison(kernel, offline, known_issues=configured)
    accepted = list(_acceptances(Subject(kernel.name, target)))
    allowed = allowed_untested(target, allow_untested)
    result = judge(comparison, suite, results.outcomes, model, allowed, accepted)

    def replay(finding: Finding, file: Path) -> list[str]:
        command = replay_command(finding, file)
        return [*command, "--target", "TARGET"] if finding.target == catalogue.OFFLINE else command

    folder = RunFolder(out or default_path(manifest.seed), manifest.seed, replay)
    folder.started = started
    folder.notes.append(f"These are the outputs in {outputs}, checked against the suite {path}.")
    if any(not finding.known for finding in result.findings):
        folder.notes.append("With a live target, `kfuzz shrink FINDING --target T` shrinks one.")
    folder.add(result)
    summary, findings = folder.close("incomplete" if problems else "complete", problems, REPORTS)
    return summary, findings, folder.path
