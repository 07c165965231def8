"""A run as one HTML file, which needs nothing else to open."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from kfuzz.core import tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.printable import printable
from kfuzz.core.results import PastRun, Summary, Tally
from kfuzz.operators.registry import KERNELS
from kfuzz.output import drawing, finding_text, overview
from kfuzz.output.basis import basis

NEW_UNFOLDED = 5  # with more new findings than this, the list is more use than the details
NIGHTS_SHOWN = 30
FIELDS_SHOWN = 60  # of one job or plan
FIELD_SHOWN = 120  # characters
JOBS_SHOWN = 3


class Group(NamedTuple):
    """Coverage bins of one group."""

    name: str
    bins: int
    holes: list[str]


def render(summary: Summary, findings: Sequence[Finding]) -> str:
    pairings = overview.pairings(summary, findings)
    new = [finding for finding in findings if not finding.known]
    return _template().render(
        summary=summary,
        verdict=overview.verdict(summary),
        problems=overview.problems(summary),
        basis=basis(summary.tallies),
        new=new,
        unfolded=len(new) if len(new) <= NEW_UNFOLDED else 1,
        unlisted=overview.unlisted(summary, findings),
        accepted=[finding for finding in findings if finding.known and not finding.is_vendors],
        vendors=[finding for finding in findings if finding.is_vendors],
        pairings=pairings,
        kernels=list(dict.fromkeys(pairing.kernel for pairing in pairings)),
        targets=list(dict.fromkeys(pairing.target for pairing in pairings)),
        nights=_nights(summary),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kfuzz.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        ALSO_SHOWN=finding_text.ALSO_SHOWN,
        STACK_SHOWN=overview.STACK_SHOWN,
        accept_command=_accept_command,
        joined=finding_text.joined,
        build=finding_text.build,
        call=finding_text.call,
        earlier_calls=finding_text.earlier_calls,
        clipped=overview.clipped,
        coverage=overview.coverage,
        groups=_groups,
        heat_maps=drawing.heat_maps,
        needs=finding_text.needs,
        parameters=_parameters,
        percent=overview.percent,
        plural=finding_text.plural,
        trace_parts=_trace_parts,
        values=_values,
        window=drawing.window,
    )
    environment.filters["count_of"] = "{:,}".format
    return environment.get_template("report.html")


def _visible(value: object) -> object:
    """Escaping leaves control characters unseen, and lone surrogates that UTF-8 cannot hold."""
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value


def _accept_command(finding: Finding) -> str:
    """For a new finding, by the path that its replay command gives."""
    file = re.search(
        rf"(?<=[ =])[\w./-]*{re.escape(finding.id)}\.json(?= |$)", finding.replay[:1000]
    )
    acceptable = finding.repeats and not finding.known
    return f"kfuzz accept {file[0]} --reason 'WHY IT MAY STAY'" if file and acceptable else ""


def _nights(summary: Summary) -> list[PastRun]:
    """Newest first, from this run."""
    this = PastRun(
        started=summary.started,
        seed=summary.seed,
        status="incomplete" if summary.problems else summary.status,
        cases=summary.cases,
        new=len(summary.new),
        known=len(summary.known),
        fixed=len(summary.fixed),
        coverage=overview.coverage(summary.tallies),
    )
    return [this, *reversed(summary.history[-NIGHTS_SHOWN:])]


def _groups(tally: Tally) -> list[Group]:
    """Those with holes, the least covered first."""
    sizes = Counter(tally.bins.values())
    holes: dict[str, list[str]] = {}
    for hole in tally.holes:
        holes.setdefault(tally.bins[hole], []).append(hole)
    groups = (Group(name, sizes[name], each) for name, each in holes.items())
    return sorted(groups, key=lambda group: -len(group.holes) / group.bins)


def _parameters(finding: Finding) -> tuple[list[str], list[str]]:
    """Those that are off their defaults, and the rest."""
    kernel = KERNELS.get(finding.case.kernel)
    defaults = kernel.signature.defaults if kernel else {}
    changed: list[str] = []
    rest: list[str] = []
    for name, value in finding.case.params.items():
        shown = f"0x{value:04X}" if name.endswith("_fp") and isinstance(value, int) else value
        (rest if defaults.get(name) == value else changed).append(f"{name}={shown}")
    return changed, rest


def _values(record: tensors.TensorRecord) -> str:
    """A small tensor row by row, or the start of a large one, of which no more is decoded."""
    size = math.prod(record.shape)
    whole = size <= finding_text.VALUES_SHOWN
    count = size if whole else 8
    try:
        digits = 2 * count * DTYPES[record.dtype.lower()].numpy.itemsize
        head = record.hex and record.hex[:digits]
        array = tensors.decode(tensors.TensorRecord(record.dtype, [count], head, record.seed), "")
    except (KeyError, UsageError):  # one damaged finding must not cost the whole report
        return "(unreadable)"
    width = record.shape[-1] if whole and record.shape else count
    rows = (" ".join(map(tensors.number, row)) for row in array.reshape(-1, width))
    return (" / " if width > 1 else " ").join(rows) + ("" if whole else " ...")


def _trace_parts(trace: dict[str, Any]) -> list[tuple[str, list[tuple[str, str]]]]:
    """The plan and each job, as a title and fields."""
    parts = [("Packing plan", _fields(trace["plan"]))] if trace.get("plan") else []
    jobs = trace.get("jobs") or []
    for number, job in enumerate(jobs[:JOBS_SHOWN], 1):
        parts.append((f"Job {number} of {trace.get('job_count', len(jobs))}", _fields(job)))
    return parts


def _fields(record: Any) -> list[tuple[str, str]]:
    fields: list[tuple[Any, Any]] = []
    for name, value in record.items() if isinstance(record, dict) else [("", record)]:
        fields += value.items() if isinstance(value, dict) else [(name, value)]
    if len(fields) > FIELDS_SHOWN:
        fields[FIELDS_SHOWN:] = [("...", f"{len(fields) - FIELDS_SHOWN} more")]
    return [(str(name), overview.clipped(_field(value), FIELD_SHOWN)) for name, value in fields]


def _field(value: object) -> str:
    # A register this large holds two packed halves or a float's bits, which decimal would hide.
    return f"0x{value:X}" if isinstance(value, int) and value >= 2**32 else str(value)
