"""Exports a suite. It never runs a user's target."""

import gzip
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Case, CaseWithFacts, Facts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import error_context
from kfuzz.core.finding import Finding
from kfuzz.core.jobs import Job
from kfuzz.core.results import LEFT_OUT, NOT_ASKED, Dims, Subject
from kfuzz.core.size_limits import MAX_EXPORTED_ELEMENTS, MAX_EXPORTED_WORK
from kfuzz.devices import stimulus
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.finding_files import finding_files, read_finding
from kfuzz.engine.run.given_cases import given_case
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.engine.search.wanted_data import parted, region_under, wanted_data
from kfuzz.export import store
from kfuzz.export.formats import Files, c, hex, jsonl, npz
from kfuzz.export.selection import Selection, entry_of, only_given, select
from kfuzz.export.suite import FORMAT, Entry, Listing, Manifest, Suite, checked_name
from kfuzz.output.layers import by_state, in_words
from kfuzz.project import catalogue
from kfuzz.project.bins import spelled_out, users_bins
from kfuzz.project.current import current_project
from kfuzz.project.given.files import work_of
from kfuzz.project.given.fitting import given_cases
from kfuzz.project.patterns import kernels_matching
from kfuzz.project.subjects import Request, subjects_of
from kfuzz.project.worker import open_comparison
from kfuzz.space.records import from_record
from kfuzz.space.regions import nothing_satisfies
from kfuzz.space.where import read_condition

FORMATS = ("jsonl", "npz", "c", "hex")
BUFFER_ALIGN = 64


@dataclass(frozen=True)
class ExportRequest:
    kernel: str
    format: str
    out: Path
    seed: int
    cases: int
    target: str | None = None
    where: Sequence[str] = ()
    max_bytes: float = math.inf
    findings: Sequence[Path] = ()
    only_findings: bool = False
    width: int = 8
    model: str | None = None
    cases_from: str | None = None
    dims: Dims = ()


def comparison_for(kernel: str, target: str, where: Sequence[str] = ()) -> Comparison:
    names = kernels_matching(kernel)
    if len(names) > 1:
        raise UsageError(f"a suite has one kernel, and {kernel!r} matches {', '.join(names)}")
    return open_comparison(subjects_of(Request(names, [target], where=where))[0])


def _default_target(kernel: str, format: str) -> str:
    """Return the target to export for when --target is not given.

    The user's own target is preferred, because a suite with another layout or other dtypes would
    fail on it.
    """
    own = [
        name
        for name, user_target in catalogue.USER_TARGETS.items()
        if kernel in user_target.kernels
    ]
    if len(own) > 1:
        raise UsageError(f"choose the suite's target with --target: {', '.join(own)} or reference")
    devices = [name for name, model in catalogue.MODELS.items() if kernel in model.kernels]
    return [*own, *(devices if format == "hex" else ()), "reference"][0]


def export(request: ExportRequest) -> Manifest:
    out, suffix = request.out, request.out.suffix.lower()
    as_file = request.format == "jsonl" or (request.format, suffix) == ("npz", ".npz")
    if request.format == "jsonl" and suffix in (".json", ".npz"):
        raise UsageError(
            f"--out {out}: the format is jsonl, so the name must not end in {suffix}. Use .jsonl."
        )
    name = comparison_for(request.kernel, "reference").kernel.name
    target = request.target or _default_target(name, request.format)
    comparison = comparison_for(name, target, request.where)
    store.check_free(out, as_file)  # fail early; it is checked again on writing
    suite = _suite(request, comparison)
    manifest = suite.manifest
    if not as_file:
        store.write_folder(out, manifest, _files(suite, comparison))
    elif request.format == "npz":
        store.write_file(out, manifest, npz.render(suite))
    else:
        data = jsonl.render(suite)
        store.write_file(out, manifest, gzip.compress(data, mtime=0) if suffix == ".gz" else data)
    return manifest


def _suite(request: ExportRequest, comparison: Comparison) -> Suite:
    kernel, space, target = comparison.kernel, comparison.space, comparison.target
    users = users_bins(current_project().config, target.name, space)
    where = [spelled_out(text, kernel, users) for text in request.where]
    conditions = [read_condition(text, space, events=kernel.bins.events) for text in where]
    if "view" in space.limits.options:  # a suite holds its tensors densely
        conditions.append(read_condition("view == dense", space))
    valid = region_under(kernel, space, conditions)
    if valid is None:
        raise nothing_satisfies(space, conditions, target.name)
    wanted = wanted_data(kernel, target, space, conditions)
    search_space = SearchSpace(kernel, valid, (), tuple(conditions), wanted)
    notes: list[str] = []
    given = _finding_entries(request, comparison, search_space, notes)
    layers = _layer_entries(request, comparison, search_space, notes)
    given += layers
    if layers and len(given) > request.cases:
        raise UsageError(
            f"--cases {request.cases} is too few for the {len(given)} layers and cases given"
        )
    if layers and (size := sum(entry.size for entry, _ in given)) > request.max_bytes:
        raise UsageError(
            f"--bytes {request.max_bytes} is too small: the layers and cases given take {size}"
        )
    budget = (request.seed, request.cases, request.max_bytes)
    chosen = (
        only_given(given) if request.only_findings else select(search_space, target, *budget, given)
    )
    for name, _, _ in chain.from_iterable(entry.tensors() for entry in chosen.entries):
        checked_name(name, "tensor")
    buffers = target.buffers if request.format in ("c", "hex") else Buffers()
    covered = np.asarray(chosen.hits.any(axis=0))
    manifest = Manifest(
        format=FORMAT,
        kernel=kernel.name,
        target=target.name,
        written_as=request.format,
        seed=request.seed,
        where=[condition.text for condition in conditions],
        layout=buffers.layout,
        weights=buffers.weights,
        width=request.width,
        bytes=sum(entry.size for entry in chosen.entries),
        uncovered=[
            coverage_bin.name
            for coverage_bin, hit in zip(chosen.bins, covered, strict=True)
            if not hit
        ],
        notes=notes,
        cases=list(_listings(chosen)),
        bins={coverage_bin.name: coverage_bin.group for coverage_bin in chosen.bins},
    )
    suite = Suite(manifest, kernel.signature, chosen.entries, buffers)
    manifest.digest = jsonl.digest(jsonl.lines(suite))
    return suite


def _layer_entries(
    request: ExportRequest, comparison: Comparison, search_space: SearchSpace, notes: list[str]
) -> list[tuple[Entry, Facts]]:
    """Return an entry for each distinct layer or case of this kernel in --model or --from.

    Layers keep their true size. One that is too large for a suite is left out, with a note.
    """
    kernel, target, space = comparison.kernel, comparison.target, comparison.space
    subject = Subject(
        kernel.name,
        target.name,
        model=request.model,
        cases_from=request.cases_from,
        dims=request.dims,
    )
    given, states = given_cases(subject, kernel, space, parted(space, search_space.conditions)[0])
    notes += [f"{file}: {note}" for file, work in work_of(subject).items() for note in work.notes]
    entries = []
    for layer in given:
        if (
            layer.facts["work"] > MAX_EXPORTED_WORK
            or kernel.signature.elements(layer.facts) > MAX_EXPORTED_ELEMENTS
        ):
            states |= dict.fromkeys(layer.names, f"{LEFT_OUT}it is too large for a suite")
        else:
            case = given_case(comparison, layer, str(request.seed)).case
            entries.append(entry_of(search_space, target, case, f"layer {layer.names[0]}"))
    for state, names in by_state(states).items():
        if state.startswith(LEFT_OUT) and not state.endswith(NOT_ASKED):
            notes.append(f"{', '.join(names)}: {in_words(state)}.")
    if states and not entries:
        file = request.model or request.cases_from
        raise UsageError(
            " ".join([f"{file}: has no layer for a suite of {kernel.name}.", *notes])[:1000]
        )
    return entries


def _listings(chosen: Selection) -> Iterator[Listing]:
    for index, (entry, hits) in enumerate(zip(chosen.entries, chosen.hits, strict=True)):
        mask = sum(1 << bit for bit in np.flatnonzero(hits).tolist())
        yield Listing(f"case_{index:03}", entry.why, entry.size, f"{mask:x}")


def _finding_entries(
    request: ExportRequest, comparison: Comparison, search_space: SearchSpace, notes: list[str]
) -> list[tuple[Entry, Facts]]:
    """Return entries for the findings named by --finding.

    Their unshrunk originals follow while there is room, because shrinking can end at another bug.
    """
    cases, originals, seen = [], [], set()
    for path in request.findings:
        for file in finding_files(path):
            finding = read_finding(file)
            if (identity := repr(finding.case)) in seen:
                continue
            with error_context(file):
                case = _case_or_reason(comparison, finding, finding.case)
                original = finding.original and _case_or_reason(
                    comparison, finding, finding.original
                )
                earlier = [_case_or_reason(comparison, finding, record) for record in finding.after]
            if isinstance(case, str):
                if not path.is_dir():
                    raise UsageError(f"{file}: {case}")
                if finding.case.kernel == comparison.kernel.name:
                    notes.append(f"The finding {finding.id} is left out: it {case}.")
                continue
            seen.add(identity)
            why = f"a call that comes before the finding {finding.id}"
            cases += [
                entry_of(search_space, comparison.target, call, why)
                for call in earlier
                if isinstance(call, CaseWithFacts)
            ]
            cases.append(entry_of(search_space, comparison.target, case, f"finding {finding.id}"))
            if isinstance(original, CaseWithFacts):
                why = f"finding {finding.id}, as first seen"
                originals.append(entry_of(search_space, comparison.target, original, why))
    if request.findings and not cases:
        paths = ", ".join(map(str, request.findings))
        raise UsageError(
            " ".join([f"{paths}: holds no finding of {comparison.kernel.name}.", *notes])
        )
    size = sum(entry.size for entry, _ in cases)
    if len(cases) > request.cases:
        raise UsageError(
            f"--cases {request.cases} is less than the {len(cases)} that the findings need"
        )
    if size > request.max_bytes:
        raise UsageError(
            f"--bytes {request.max_bytes} is less than the {size} that the findings need"
        )
    for entry, facts in originals:
        if len(cases) < request.cases and size + entry.size <= request.max_bytes:
            cases.append((entry, facts))
            size += entry.size
        else:
            notes.append(f"There was no room for the {entry.why}.")
    return cases


def _case_or_reason(
    comparison: Comparison, finding: Finding, record: CaseRecord
) -> CaseWithFacts | str:
    """Return the case, or the reason why the suite cannot include it."""
    if record.kernel != comparison.kernel.name:
        return f"is a finding of {record.kernel}, not of {comparison.kernel.name}"
    if finding.breaks:
        return f"breaks the rule {finding.breaks} on purpose, and so has no expected output"
    case = from_record(comparison.kernel.signature, record)
    facts = comparison.space.facts(case.facts)
    if broken := comparison.space.broken_rules(facts):
        return f"is outside the limits of {comparison.target.name} ({broken[0].condition})"
    return replace(case, facts=facts)


def _files(suite: Suite, comparison: Comparison) -> Files:
    manifest = suite.manifest
    if manifest.written_as == "npz":
        yield npz.FILE, npz.render(suite)
        return
    yield jsonl.FILE, jsonl.render(suite)
    if manifest.written_as == "c":
        yield from c.files(suite)
        return
    # Use the model with its vendor defects fixed, or the jobs would not give the expected outputs.
    model = comparison.model and comparison.model.keeping(())
    names: dict[Case, str] = {entry.case: name for name, entry in suite}

    def jobs_of(case: Case) -> list[Job]:
        try:
            align = math.lcm(BUFFER_ALIGN, manifest.width // 8)
            return stimulus.jobs(model, case, align) if model else []
        except (Refusal, Fault) as reason:
            manifest.notes.append(f"{names[case]} has no job for the device: {reason}.")
            return []

    yield from hex.files(suite, jobs_of)
