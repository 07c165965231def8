"""Tells whether a fault of the rows is one of the columns too, or the other way round."""

from collections.abc import Sequence

from kfuzz.core.case import Tensors
from kfuzz.core.oracle import Expected, compare
from kfuzz.engine.diagnose.candidates import transposed
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.space.conditions import Condition
from kfuzz.space.space import Space
from kfuzz.space.truth import meeting


def fails_transposed(probes: Probes, needs: Sequence[Condition]) -> bool:
    """Whether the case, with rows for columns, leaves the trigger and still fails alike.

    No variant finds this by chance, since every knob of both axes has to move at once.
    """
    trials, space, shrunk = probes.trials, probes.space, probes.shrunk
    old, names = shrunk.facts, space.sources.keys()
    on_knobs = list(filter(space.can_evaluate, needs))
    said = {name for need in on_knobs for name in need.names}
    if not all(transposed(name) in names for name in (*space.knobs, *said)):
        return False
    facts = space.facts({name: old[transposed(name)] for name in space.knobs})
    inputs, specs = _with_rows_for_columns(shrunk.inputs), space.signature.inputs
    fits = all(array.shape == specs[name].shape_at(facts) for name, array in inputs.items())
    if not (fits and space.admits(facts)) or meeting(on_knobs, [facts])[0]:
        return False
    failed, verdict = trials.trial(trials.signature.case(facts, inputs))
    ours, theirs = trials.trial(shrunk)[1].outcome, verdict.outcome
    if not (failed and isinstance(ours, dict) and isinstance(theirs, dict)):
        return failed
    mirrored = {name: Expected(y) for name, y in _with_rows_for_columns(ours).items()}
    return compare(mirrored, theirs) is None


def joins_axes(space: Space, condition: Condition) -> bool:
    """Whether it is a choice, or rests on one knob of both axes, as `taps > 2` does."""
    knobs = space.support(condition) if space.can_evaluate(condition) else frozenset()
    return condition.is_choice or any(transposed(name) in knobs - {name} for name in knobs)


def _with_rows_for_columns(tensors: Tensors) -> Tensors:
    return {name: a.swapaxes(2, 3).copy() if a.ndim == 4 else a for name, a in tensors.items()}
