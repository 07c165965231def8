"""Decides which failures a finding covers: only those that its printed report describes."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from kfuzz.core import tensors
from kfuzz.core.case import Facts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.finding import Finding, Symptom, Trigger
from kfuzz.engine.diagnose.symptoms import alike
from kfuzz.engine.diagnose.trials import EARLIER, as_earlier
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.input_values import with_values


def covers(finding: Finding, symptom: Symptom, facts: Facts) -> bool:
    """Return whether a failure has one of the finding's symptoms and meets that one's trigger."""
    if not finding.repeats:  # only a rerun can tell whether a failure is intermittent too
        return False
    # Accepting errors in one output, such as the order of tied indices, must not excuse another.
    if (
        finding.known
        and finding.wrong_outputs
        and {*symptom.wrong_outputs} - {*finding.wrong_outputs}
    ):
        return False
    if alike(symptom, finding.symptom) and meets(finding.trigger, facts):
        return True
    within = finding.trigger.within if finding.trigger else []
    return any(
        alike(symptom, Symptom(other.kind, other.site, finding.breaks, other.stack))
        and meets(Trigger(other.needs, within), facts)
        for other in finding.other_symptoms
    )


def explains(finding: Finding, symptom: Symptom, facts: Facts) -> bool:
    """Return whether a failure belongs to a finding, by its trigger or, if new, its `guess`."""
    if finding.guess and not finding.known and alike(symptom, finding.symptom):
        return meets(finding.guess, facts) or covers(finding, symptom, facts)
    return covers(finding, symptom, facts)


def stated(finding: Finding) -> Trigger | None:
    """Return a finding's trigger, or else the unconfirmed conditions in its `guess`."""
    return finding.trigger or finding.guess or None


def covers_case_of(one: Finding, other: Finding) -> bool:
    return len(one.after) == len(other.after) and explains(one, other.symptom, facts_of(other))


def has_symptom_of(finding: Finding, symptom: Symptom) -> bool:
    others = (Symptom(o.kind, o.site, finding.breaks, o.stack) for o in finding.other_symptoms)
    return any(alike(symptom, own) for own in (finding.symptom, *others))


def meets(trigger: Trigger | None, facts: Facts) -> bool:
    if trigger is None or (trigger.off_by_one and not facts.get("off_by_one")):
        return False
    if not all(parse(text).holds(facts) for text in trigger.within):
        return False
    return any(all(need.holds(facts) for need in term) for term in terms_of(trigger))


def terms_of(trigger: Trigger) -> Iterator[list[Condition]]:
    """Yield each conjunction of a trigger, including its conditions on the earlier call."""
    on_pair = [
        *(on_earlier_call(parse(text)) for text in trigger.earlier),
        *(parse(f"{EARLIER}{name} == {name}") for name in trigger.equal),
        *(parse(f"{EARLIER}{name} != {name}") for name in trigger.unequal),
    ]
    for texts in (trigger.needs, *trigger.also):
        yield [*map(parse, texts), *on_pair]


def trigger_of(terms: Sequence[Sequence[Condition]]) -> Trigger:
    """Return the trigger that has these terms. The first gives the conditions on earlier calls."""
    needs, *also = ([e.text for e in term if not earlier_names(e)] for term in terms)
    trigger = Trigger(needs, also=also)
    for condition in filter(earlier_names, terms[0]):
        if earlier_names(condition) == condition.names:
            trigger.earlier.append(on_own_call(condition).text)
        else:
            (name,) = condition.names - earlier_names(condition)
            (trigger.equal if condition.is_equality else trigger.unequal).append(name)
    return trigger


def earlier_names(condition: Condition) -> frozenset[str]:
    return frozenset(name for name in condition.names if name.startswith(EARLIER))


@lru_cache(maxsize=2**14)
def on_earlier_call(condition: Condition) -> Condition:
    return parse(condition.renamed(lambda name: EARLIER + name).text)


@lru_cache(maxsize=2**14)
def on_own_call(condition: Condition) -> Condition:
    return parse(condition.renamed(lambda name: name.removeprefix(EARLIER)).text)


def facts_of(finding: Finding) -> Facts:
    """Return the facts of a finding's case, plus the input values, which are stored separately."""
    facts = _with_values(finding.facts, finding.case)
    if len(finding.after) != 1:
        return facts
    return facts | as_earlier(_with_values(finding.earlier_facts, finding.after[0]))


def _with_values(facts: Facts, record: CaseRecord) -> Facts:
    inputs = {name: tensors.decode(tensor, name) for name, tensor in record.inputs.items()}
    return with_values(facts, inputs)
