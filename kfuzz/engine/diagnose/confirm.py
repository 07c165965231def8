"""Sets a trigger's confidence by checking it on fresh cases that were not used to learn it."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import TypeAlias

from kfuzz.core.finding import Check
from kfuzz.engine.diagnose.probes import Plan, Probes
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.space.conditions import Condition, all_of

Terms: TypeAlias = Sequence[Sequence[Condition]]  # a case is inside if it meets all of any one

INSIDE_CASES, INSIDE_STEPS = 40, 500
OUTSIDE_PLANS, OUTSIDE_STEPS = 300, 3000
MIN_CONFIRMING = 60  # the min number of knob settings tried outside a trigger to confirm it
FEW_PLANS = 5  # this many plans are tried whatever they cost
# To confirm a trigger, at least this many cases outside it must have been expected to fail at the
# rate seen inside it. A bug that seldom shows therefore needs a longer search.
MIN_MISSING_FAILURES = 30


def is_inside(terms: Terms, trial: Trial) -> bool:
    return any(all(need.holds(trial.facts) for need in term) for term in terms)


def fresh_inside(probes: Probes, terms: Terms) -> dict[Trial, bool]:
    """Run newly drawn cases that meet the trigger, and return whether each showed the bug."""
    study = probes.study
    shown: dict[Trial, bool] = {}
    explained: dict[Trial, bool] = {}  # another finding covers them
    limit = study.log.spent + INSIDE_STEPS
    for tried, term in enumerate(islice(cycle(terms), 2 * INSIDE_CASES)):
        if len(shown) >= INSIDE_CASES or (study.log.spent >= limit and tried >= FEW_PLANS):
            break
        plan = probes.drawn(term)
        if plan is None:
            continue
        recipes = ["same", *["any"] * min(study.log.spare_runs(plan.points, study.isolated), 3)]
        for recipe in recipes:
            trial = probes.run_once(plan, term, recipe)
            if trial is None:
                continue
            shows = study.shows(trial)
            if shows or study.counts_as(trial) is False:
                trial.weight, shown[trial] = 1 / len(recipes), bool(shows)
            elif shows is False or study.looks_alike(trial):
                explained[trial] = shows is None
    return shown if len(shown) >= FEW_PLANS else shown | explained


def search_outside(probes: Probes, terms: Terms, check: Check, effort: float = 1) -> bool:
    """Search outside the trigger for the same failure, and count the cases in `check`.

    Return whether the search was wide enough to confirm the trigger.
    """
    if not all(terms):
        return True
    study, log = probes.study, probes.study.log
    start, steps, searched, expensive = log.spent, OUTSIDE_STEPS * effort, 0, 0
    for plan in filter(None, islice(_plans_outside(probes, terms), OUTSIDE_PLANS)):
        if log.spent >= start + steps or (expensive >= FEW_PLANS and 2 * expensive > searched):
            break
        if probes.cost(plan) * MIN_CONFIRMING > steps:
            # A few expensive cases are worth running, if enough steps remain for cheap ones.
            if expensive >= FEW_PLANS and log.spent > start + steps / 2:
                continue
            expensive += 1
        if check.outside_failed and searched >= MIN_CONFIRMING // 2:
            break
        first = len(log.trials)
        probes.run(plan, thoroughly=check.rate < 1 / 2)
        trials = [trial for trial in log.trials[first:] if not is_inside(terms, trial)]
        outcomes = [study.counts_as(trial) for trial in trials]
        if True in outcomes or False in outcomes:
            searched += 1
            check.outside += 1
            check.outside_failed += True in outcomes
        elif any(trial.symptom for trial in trials):
            check.unrelated += 1
    return searched >= MIN_CONFIRMING


def is_confirmed(probes: Probes, terms: Terms, check: Check) -> bool:
    """Return whether the bug shows inside the trigger, and its symptom never outside it.

    A failure outside counts even if it has a finding of its own, since the two may be one bug.
    """
    study, count = probes.study, len(probes.smallest.calls)
    # With a stateful bug, a single call may fail because of state left by an unlogged call.
    failures = filter(study.looks_alike, (t for t in study.log.trials if len(t.calls) >= count))
    is_significant = not all(terms) or check.rate * check.outside >= MIN_MISSING_FAILURES
    return is_significant and all(is_inside(terms, failure) for failure in failures)


def _plans_outside(probes: Probes, terms: Terms) -> Iterator[Plan | None]:
    """Yield probes outside the trigger, in turn: at its border, anywhere, and at large sizes."""
    borders = []
    for term in terms:
        elsewhere = [all_of(*other).negated for other in terms if other is not term]
        for need in term:
            rest = [kept for kept in term if kept != need]
            borders.append((rest, [need.negated, *elsewhere]))
    for redrawn in cycle((0.3, 0.1, 0.6)):
        for rest, outside in borders:
            yield probes.drawn([*rest, *outside])
            yield probes.near([*rest, *outside], redrawn)
            yield probes.drawn(outside)
            yield probes.near([*rest, *outside], redrawn / 2)
            if redrawn > 0.2:
                yield probes.grown([*rest, *outside])
