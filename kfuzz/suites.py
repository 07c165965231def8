"""Exports a suite, and checks the outputs that come back for one. Neither runs a user's target."""

import gzip
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from kfuzz import campaign, catalogue, project, runs
from kfuzz.core.buffers import LAYOUTS, Buffers
from kfuzz.core.case import Case
from kfuzz.core.casefile import CaseRecord, Specimen, from_record
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.expr import Facts, both, parse
from kfuzz.core.files import located
from kfuzz.core.finding import Excuse, Finding, finding_files, read_finding, replay_command
from kfuzz.core.kernel import Kernel
from kfuzz.core.results import Subject, Summary
from kfuzz.core.suite import FORMAT, Entry, Job, Listing, Manifest, Suite, checked_name
from kfuzz.core.where import condition, nothing_satisfies, region
from kfuzz.devices import stimulus
from kfuzz.engine import returns
from kfuzz.engine.corpus import read_accepted
from kfuzz.engine.folder import RunFolder, default_path
from kfuzz.engine.pairing import Pairing
from kfuzz.engine.search import Ground
from kfuzz.engine.selection import Selection, entry_of, just, select
from kfuzz.output.suites import Files, c, hex, jsonl, npz, returned, store

FORMATS = ("jsonl", "npz", "c", "hex")
BUFFER_ALIGN = 64


@dataclass(frozen=True)
class Order:
    kernel: str
    format: str
    out: Path
    seed: int
    cases: int
    target: str | None = None
    where: Sequence[str] = ()
    most_bytes: float = math.inf
    findings: Sequence[Path] = ()
    only_findings: bool = False
    width: int = 8


def _pairing(kernel: str, target: str) -> Pairing:
    subjects = campaign.subjects_of(campaign.Request([kernel], [target]))
    if len(subjects) > 1:
        names = ", ".join(subject.kernel for subject in subjects)
        raise UsageError(f"a suite has one kernel, and {kernel!r} matches {names}")
    return campaign.open_pairing(subjects[0])


def _usual_target(kernel: str, format: str) -> str:
    """A suite in another layout, or for other dtypes, would fail the user's own kernel."""
    own = [name for name, each in catalogue.DECLARED.items() if kernel in each.kernels]
    if len(own) > 1:
        raise UsageError(f"say with --target whose suite it is: {', '.join(own)} or reference")
    devices = [name for name, model in catalogue.MODELS.items() if kernel in model.kernels]
    return [*own, *(devices if format == "hex" else ()), "reference"][0]


def _excuses(pairing: Pairing, target: str) -> Iterator[Excuse]:
    """Accepted findings count as far as their triggers are conditions on a case."""
    yield from pairing.excuses if target == pairing.target.name else ()
    for finding in read_accepted(None, project.current().accepted):
        if (trigger := finding.trigger) and Subject(pairing.kernel.name, target).owns(finding):
            for needs in (trigger.needs, *trigger.also):
                where = both(*needs, *trigger.within)
                if parse(where).names <= pairing.space.sources.keys():
                    yield Excuse(finding.kind, where, finding.reason)


def export(order: Order) -> Manifest:
    out, suffix = order.out, order.out.suffix.lower()
    as_file = order.format == "jsonl" or (order.format, suffix) == ("npz", ".npz")
    if order.format == "jsonl" and suffix in (".json", ".npz"):
        raise UsageError(f"--out {out}: kfuzz reads such a file in another way. Name it .jsonl.")
    name = _pairing(order.kernel, "reference").kernel.name
    pairing = _pairing(name, order.target or _usual_target(name, order.format))
    store.check_free(out, as_file)  # now too, before the work is done
    suite = _suite(order, pairing)
    manifest = suite.manifest
    if not as_file:
        store.write_folder(out, manifest, _files(suite, pairing))
    elif order.format == "npz":
        store.write_file(out, manifest, npz.render(suite))
    else:
        data = jsonl.render(suite)
        store.write_file(out, manifest, gzip.compress(data, mtime=0) if suffix == ".gz" else data)
    return manifest


def _suite(order: Order, pairing: Pairing) -> Suite:
    kernel, space, target = pairing.kernel, pairing.space, pairing.target
    conditions = [condition(text, space) for text in order.where]
    valid = region(space, kernel.strategy, conditions)
    if valid is None:
        raise nothing_satisfies(space, conditions, target.name)
    ground = Ground(kernel, valid, (), tuple(conditions))
    notes: list[str] = []
    given = _given(order, pairing, ground, notes)
    budget = (order.seed, order.cases, order.most_bytes)
    chosen = just(given) if order.only_findings else select(ground, target, *budget, given)
    for name, _, _ in chain.from_iterable(entry.tensors() for entry in chosen.entries):
        checked_name(name, "tensor")
    buffers = target.buffers if order.format in ("c", "hex") else Buffers()
    covered = np.asarray(chosen.hits.any(axis=0))
    manifest = Manifest(
        format=FORMAT,
        kernel=kernel.name,
        target=target.name,
        written_as=order.format,
        seed=order.seed,
        where=conditions,
        layout=buffers.layout,
        width=order.width,
        bytes=sum(entry.size for entry in chosen.entries),
        uncovered=[each.name for each, hit in zip(chosen.bins, covered, strict=True) if not hit],
        notes=notes,
        cases=list(_listings(chosen)),
        bins={each.name: each.group for each in chosen.bins},
    )
    suite = Suite(manifest, kernel.signature, chosen.entries, buffers)
    manifest.digest = jsonl.digest(jsonl.lines(suite))
    return suite


def _listings(chosen: Selection) -> Iterator[Listing]:
    for index, (entry, hits) in enumerate(zip(chosen.entries, chosen.hits, strict=True)):
        mask = sum(1 << bit for bit in np.flatnonzero(hits).tolist())
        yield Listing(f"case_{index:03}", entry.why, entry.size, f"{mask:x}")


def _given(
    order: Order, pairing: Pairing, ground: Ground, notes: list[str]
) -> list[tuple[Entry, Facts]]:
    """Every finding's case. Then their originals while they fit, since shrinking can slip."""
    cases, originals, seen = [], [], set()
    for path in order.findings:
        for file in finding_files(path):
            finding = read_finding(file)
            if (identity := repr(finding.case)) in seen:
                continue
            with located(file):
                specimen = _usable(pairing, finding, finding.case)
                original = finding.original and _usable(pairing, finding, finding.original)
                earlier = [_usable(pairing, finding, each) for each in finding.after]
            if isinstance(specimen, str):
                if not path.is_dir():
                    raise UsageError(f"{file}: {specimen}")
                ours = finding.case.kernel == pairing.kernel.name
                notes += [f"The finding {finding.id} is left out: it {specimen}."] * ours
                continue
            seen.add(identity)
            why = f"a call that comes before the finding {finding.id}"
            cases += [
                entry_of(ground, pairing.target, each, why)
                for each in earlier
                if isinstance(each, Specimen)
            ]
            cases.append(entry_of(ground, pairing.target, specimen, f"finding {finding.id}"))
            if isinstance(original, Specimen):
                why = f"finding {finding.id}, as first seen"
                originals.append(entry_of(ground, pairing.target, original, why))
    if order.findings and not cases:
        paths = ", ".join(map(str, order.findings))
        raise UsageError(" ".join([f"{paths}: holds no finding of {pairing.kernel.name}.", *notes]))
    size = sum(entry.size for entry, _ in cases)
    if len(cases) > order.cases:
        raise UsageError(f"--cases {order.cases} is less than the {len(cases)} of the findings")
    if size > order.most_bytes:
        raise UsageError(f"--bytes {order.most_bytes} is less than the {size} of the findings")
    for entry, facts in originals:
        if len(cases) < order.cases and size + entry.size <= order.most_bytes:
            cases.append((entry, facts))
            size += entry.size
        else:
            notes.append(f"There was no room for the {entry.why}.")
    return cases


def _usable(pairing: Pairing, finding: Finding, record: CaseRecord) -> Specimen | str:
    """The case, or why a suite cannot have it."""
    if record.kernel != pairing.kernel.name:
        return f"is a finding of {record.kernel}, not of {pairing.kernel.name}"
    if finding.breaks:
        return f"breaks the rule {finding.breaks} on purpose, and so has no expected output"
    specimen = from_record(pairing.kernel.signature, record)
    facts = pairing.space.facts(specimen.facts)
    if broken := pairing.space.broken_rules(facts):
        return f"is outside the limits of {pairing.target.name} ({broken[0].condition})"
    return Specimen(specimen.case, facts)


def _files(suite: Suite, pairing: Pairing) -> Files:
    manifest = suite.manifest
    if manifest.written_as == "npz":
        yield npz.FILE, npz.render(suite)
        return
    yield jsonl.FILE, jsonl.render(suite)
    if manifest.written_as == "c":
        yield from c.files(suite)
        return
    # A shipped driver's buffers would not lead to the expected outputs.
    model = pairing.model and pairing.model.keeping(())
    names = {entry.specimen.case: name for name, entry in suite}

    def jobs_of(case: Case) -> list[Job]:
        try:
            align = math.lcm(BUFFER_ALIGN, manifest.width // 8)
            return stimulus.jobs(model, case, align) if model else []
        except (Refusal, Fault) as reason:
            manifest.notes.append(f"{names[case]} has no job for the device: {reason}.")
            return []

    yield from hex.files(suite, jobs_of)


def read_suite(path: Path) -> tuple[Kernel, Suite]:
    listing = store.manifest_path(path)
    if not listing.exists():
        why = f"{listing} is missing" if path.exists() else "there is no such file or folder"
        raise UsageError(f"{path}: is not an exported suite: {why}")
    manifest = store.read_manifest(listing)
    archived = manifest.written_as == "npz"
    file = path / (npz.FILE if archived else jsonl.FILE) if path.is_dir() else path
    lines = npz.read(file) if archived else list(jsonl.read(file))
    names = [each.name for each in manifest.cases]
    if jsonl.digest(lines) != manifest.digest or [line.name for line in lines] != names:
        raise UsageError(f"{file}: its cases are not those that {listing} lists. Export it again.")
    with located(listing):
        if manifest.layout not in LAYOUTS:
            raise UsageError(f"layout: must be one of {', '.join(LAYOUTS)}")
        kernel = _pairing(manifest.kernel, "reference").kernel
    with located(file):
        pairs = zip(lines, manifest.cases, strict=True)
        entries = [jsonl.entry_of(kernel.signature, line, each.why) for line, each in pairs]
    return kernel, Suite(manifest, kernel.signature, entries, Buffers(manifest.layout))


def check(
    path: Path, outputs: Path, out: Path | None, width: int | None
) -> tuple[Summary, list[Finding], Path]:
    started = time.time()
    kernel, suite = read_suite(path)
    manifest = suite.manifest
    if outputs.resolve() == path.resolve():
        raise UsageError(f"{outputs}: is the suite itself. Give the outputs that came back for it.")
    came = returned.read(outputs, suite, width or manifest.width)
    problems = came.problems[: returns.NAMES_SHOWN]
    if more := len(came.problems) - len(problems):
        problems.append(f"{outputs}: has {more} more such problems")
    if not came.outcomes:
        example = f"{manifest.cases[0].name}.{next(iter(suite.entries[0].expected))}"
        named = f", such as {example}.bin or {example}.hex" * outputs.is_dir()
        raise UsageError("\n".join([f"{outputs}: has no output to check{named}", *problems]))
    if missing := [name for name, _ in suite if name not in came.outcomes]:
        problems.append(f"{outputs}: lacks whole outputs for {returns.listed(missing)}")
    # Replaying on a built-in target would say that a board's fault is fixed.
    target = catalogue.OFFLINE if manifest.target in catalogue.BUILT_IN else manifest.target
    # A hex suite is for a design of the user's, which the vendor's defects do not excuse.
    model = None if manifest.written_as == "hex" else catalogue.model_of(manifest.target)
    is_named = manifest.target in (*catalogue.MODELS, *catalogue.DECLARED)
    made_for = _pairing(kernel.name, manifest.target if is_named else "reference")
    absent = returns.Absent(target, made_for.target)
    pairing = Pairing(kernel, absent, excuses=tuple(_excuses(made_for, target)))
    result = returns.judge(pairing, suite, came.outcomes, model)

    def replay(finding: Finding, file: Path) -> list[str]:
        return replay_command(finding, file) + ["--target", "TARGET"] * (
            finding.target == catalogue.OFFLINE
        )

    folder = RunFolder(out or default_path(manifest.seed), manifest.seed, replay)
    folder.started = started
    folder.notes.append(f"These are the outputs in {outputs}, checked against the suite {path}.")
    if any(not finding.known for finding in result.findings):
        folder.notes.append("With a live target, `kfuzz shrink FINDING --target T` shrinks one.")
    folder.add(result)
    summary, findings = runs.finish(folder, "incomplete" if problems else "complete", problems)
    return summary, findings, folder.path
