"""Decides whether two findings are one bug, by running cases.

They are if they fail at the same source line, have the same smallest case, or if one conjunction
fits both as well as two do. A hidden bug is worse than a duplicate, so any other two stay apart.
"""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from kfuzz.core.finding import Finding, OtherSymptom
from kfuzz.core.oracle import Expected, compare
from kfuzz.engine.diagnose.candidates import in_reading_order
from kfuzz.engine.diagnose.causes import Causes
from kfuzz.engine.diagnose.confirm import Terms, fresh_inside, is_inside
from kfuzz.engine.diagnose.diagnosis import LEARNING_STEPS, Diagnoser
from kfuzz.engine.diagnose.joining import have_one_origin, joined_symptoms
from kfuzz.engine.diagnose.learner import Learner
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.scope import facts_of, on_own_call, stated, terms_of
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.symptoms import alike
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.engine.diagnose.variants import with_rows_for_columns
from kfuzz.space.conditions import Condition, all_of

MIN_RATE_RATIO = 0.75  # a merged trigger's min failure rate, relative to the lower of the two rates
GAP_PROBES = 12
# The kinds of failure that one wrong index or size can lead to, as the case varies.
WRONG_INDEX_KINDS = {
    *("mismatch", "shape", "unwritten", "uninitialised"),
    *("overrun", "sanitizer", "crash", "exception"),
}


def merged(
    diagnoser: Diagnoser, one: Finding, other: Finding, rest: Sequence[Finding]
) -> Finding | None:
    """Return one finding for both, if they are one bug. `one` is the newer, `rest` the others."""
    # On a tie, prefer the older: its shrinking was unconstrained, so its case is simpler.
    pair = sorted((other, one), key=lambda f: (f.provisional, f.trigger is None, f.elements))
    if diagnoser.log.timed_out or any(finding.known or stated(finding) is None for finding in pair):
        return None
    if len(one.after) != len(other.after) or one.breaks != other.breaks:
        return None
    if not alike(one.symptom, other.symptom):
        return _with_symptom(diagnoser, *pair) or _with_symptom(diagnoser, *reversed(pair))
    study = diagnoser.study(pair[0], rest)
    smallest, second = (diagnoser.smallest_of(study, finding) for finding in pair)
    if not (study.shows(smallest) and study.shows(second)):
        return None
    learner = diagnoser.learner(study, smallest, covering=[second])
    both = replace(pair[0], other_symptoms=joined_symptoms(*pair), notes=[])
    is_one = have_one_origin(*pair) or _are_mirror_images(study, smallest, second)
    if _fits_both(learner, pair, (smallest, second)):
        # A smallest case meets one side of `a or b`, so the new trigger may have lost the other.
        lost = [
            term
            for term in _terms(other)
            if any(need.is_choice and need not in learner.needs for need in term)
        ]
        terms = [*lost, in_reading_order(diagnoser.space, learner.needs)] if lost else None
        return _with_sharper_trigger(diagnoser.concluded(learner, both, terms), both)
    if is_one:
        # The older trigger was learnt while the newer one's failures still counted for it.
        own = (_terms(f) if f is one else _relearn_terms(diagnoser, f, [one, *rest]) for f in pair)
        return diagnoser.concluded(learner, both, [term for terms in own for term in terms])
    return None


def _relearn_terms(diagnoser: Diagnoser, finding: Finding, others: Sequence[Finding]) -> Terms:
    study = diagnoser.study(finding, others)
    smallest = diagnoser.smallest_of(study, finding)
    if len(_terms(finding)) == 1 and study.shows(smallest):
        learner = diagnoser.learner(study, smallest)
        with diagnoser.log.budget(LEARNING_STEPS):
            learner.learn()
            return [in_reading_order(diagnoser.space, learner.needs)]
    return _terms(finding)


def _with_sharper_trigger(wide: Finding, narrow: Finding) -> Finding:
    """Return the merged finding `wide`, or `narrow` if its trigger is far more precise.

    It is if cases inside it fail at least twice as often. The wide trigger is then stored as
    `guess`, which decides what a run counts as this bug, but not what `kfuzz accept` covers.
    """
    rate = wide.trigger.rate if wide.trigger else 0
    if wide.after or narrow.trigger is None or narrow.trigger.rate < 2 * rate:
        return wide
    trigger = replace(narrow.trigger, confidence="partial")
    return replace(narrow, trigger=trigger, guess=wide.trigger or wide.guess, notes=wide.notes)


def _terms(finding: Finding) -> Terms:
    trigger = stated(finding)
    assert trigger is not None
    return list(terms_of(trigger))


def _fits_both(learner: Learner, pair: Sequence[Finding], trials: Sequence[Trial]) -> bool:
    """Return whether a single trigger explains two findings' failures as well as their own do."""
    probes, causes, log = learner.probes, learner.causes, learner.study.log
    either = [term for finding in pair for term in _terms(finding)]
    with log.budget(LEARNING_STEPS):
        learner.keep_true_of(either)
        one, other = ({n for term in _terms(f) for need in term for n in need.names} for f in pair)
        has_cause = any(map(causes.among, either))
        if has_cause and not (one & other or causes.among(learner.needs)):
            return False
        learner.learn()
    with log.budget(LEARNING_STEPS):
        wide = learner.needs
        common = causes.among(wide)
        if not (has_cause or common):  # neither bug needs more than the default case
            return _fails_between(probes, wide, either, 1 / 2)
        if not all(_shares(causes, common, *side) for side in zip(pair, trials, strict=True)):
            return False
        fresh = fresh_inside(probes, [wide])
        triggers = [finding.trigger for finding in pair if finding.trigger]
        own = (cause for t in triggers for term in terms_of(t) for cause in causes.among(term))
        lost = (cause for cause in own if not all(cause.holds(trial.facts) for trial in fresh))
        if all(_is_loosened(probes, cause, common) for cause in lost):
            return bool(fresh)
        rate = min(trigger.rate for trigger in triggers)
        is_as_sure = sum(fresh.values()) >= MIN_RATE_RATIO * rate * len(fresh)
        # If a bug seldom shows even inside its triggers, passes between them are weak evidence.
        return is_as_sure and _fails_between(probes, wide, either, rate**2 / 3)
    return False


def _shares(causes: Causes, common: Sequence[Condition], finding: Finding, trial: Trial) -> bool:
    """Return whether the causes that two findings have in common are relevant to this one.

    If not, they may only fit the failures of other bugs that are still unknown.
    """
    if finding.trigger is None:  # its guess is too unreliable to use
        return bool(causes.depends_on(trial, common))

    def subjects(needs: Sequence[Condition]) -> set[str]:
        names = (name for need in needs for name in on_own_call(need).names)
        return {
            source for name in names for source in causes.probes.space.sources.get(name, ["data"])
        }

    with_causes = filter(causes.among, _terms(finding))
    return bool(common) and all(subjects(term) & subjects(common) for term in with_causes)


def _is_loosened(probes: Probes, cause: Condition, wide: Sequence[Condition]) -> bool:
    """Return whether the merged trigger keeps one of the bug's conditions, with a looser bound.

    For example, the further a wrong clamp is from the right one, the more data shows it. Each
    finding of such a bug has its own thresholds on the parameter and on the data.
    """
    if not probes.is_on_knobs(cause):
        return not all(map(probes.is_on_knobs, wide))
    is_threshold = not cause.is_equality and cause.remainder is None
    names = on_own_call(cause).names
    return is_threshold and any(on_own_call(need).names == names for need in wide)


def _fails_between(probes: Probes, wide: Sequence[Condition], either: Terms, share: float) -> bool:
    """Return whether at least `share` of the cases that meet only the wide trigger fail."""
    if not all(either):
        return True
    gap = [*wide, *(all_of(*term).negated for term in either)]
    plans = islice(filter(None, (probes.drawn(gap) for _ in range(2 * GAP_PROBES))), GAP_PROBES)
    trials = [probes.run(plan) for plan in plans]
    failed = sum(bool(trial and not is_inside(either, trial)) for trial in trials)
    return failed >= int(share * len(trials))


def _are_mirror_images(study: Study, one: Trial, other: Trial) -> bool:
    """Return whether one case, transposed, has the other's knobs and fails in the same way."""
    image = study.variants.mirror_image(one.calls)
    if image is None or len(other.calls) > 1:
        return False
    knobs = study.space.knobs.keys() - study.space.recipes
    if any(image.facts[name] != other.facts[name] for name in knobs):
        return False
    trial = study.log.run_patiently((image,), one.breaks, study.isolated)
    ours, theirs = one.verdict.outcome, trial.verdict.outcome
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return bool(study.shows(trial))
    return (
        compare({name: Expected(y) for name, y in with_rows_for_columns(ours).items()}, theirs)
        is None
    )


def _with_symptom(diagnoser: Diagnoser, broad: Finding, narrow: Finding) -> Finding | None:
    """Return `broad` with the symptom of `narrow` added, if its trigger explains that too.

    The narrow case must meet every condition of one term of the broad trigger, which is unlikely
    for an unrelated bug. A term that is a single flag is too little evidence.
    """
    trigger = broad.trigger
    if trigger is None or broad.after or {broad.kind, narrow.kind} - WRONG_INDEX_KINDS:
        return None
    if broad.provisional:  # its trigger may be far too broad
        return None
    causes = Causes(diagnoser.probes(broad))
    for term in terms_of(trigger):
        own = causes.among(term)
        is_specific = len(own) > 1 or any(abs(n) > 2 for need in own for n in need.numbers)
        is_repeated = len(term) > 1 and any(set(term) <= set(other) for other in _terms(narrow))
        if (is_specific or is_repeated) and all(need.holds(facts_of(narrow)) for need in term):
            needs = [need.text for need in term]
            shown = OtherSymptom(
                narrow.kind, narrow.site, narrow.message, narrow.stack, needs, narrow.case
            )
            with_it = replace(broad, other_symptoms=[*broad.other_symptoms, shown])
            return replace(broad, other_symptoms=joined_symptoms(with_it, narrow))
    return None
