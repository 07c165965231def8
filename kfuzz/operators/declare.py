"""`add_kernel`, which declares every operator, whether built in or a user's."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Facts, Tensors
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.core.limits import Limits, Rule
from kfuzz.operators.bins import bins_of
from kfuzz.operators.callbacks import (
    Fill,
    ReferenceOracle,
    as_declared,
    call_user_code,
    checked_batch_parts,
    checked_binding,
    checked_limits,
    checked_notes,
    checked_oracle,
    checked_outputs,
    filled,
)
from kfuzz.operators.kernel import (
    FRAMEWORK_NAMES,
    BatchParts,
    Binding,
    Bins,
    Kernel,
    Notes,
    Oracle,
    Settings,
)
from kfuzz.operators.knob_table import is_word
from kfuzz.operators.registry import KERNELS, check_new_name
from kfuzz.operators.signatures import signature_of
from kfuzz.operators.sizes import Sizes, sizes_of
from kfuzz.operators.terms import InputTerm, KnobTerm, TensorTerm
from kfuzz.space.knobs import Role
from kfuzz.space.large_inputs import inputs_of_any_size
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.strategy import DEFAULT_MAX_WORK, Strategy
from kfuzz.strategies.declared import RECIPES, completing, default_knobs
from kfuzz.strategies.proposal import Proposals

KnobStrategy: TypeAlias = SearchStrategy[Mapping[str, Any]]


def add_kernel(
    name: str,
    reference: Callable[..., Any] | None = None,
    *,
    inputs: Mapping[str, InputTerm],
    outputs: Mapping[str, TensorTerm] | None = None,
    mutates: Sequence[str] = (),
    knobs: Mapping[str, KnobTerm] | None = None,
    optional: Collection[str] = (),
    facts: Mapping[str, str] | None = None,
    rules: Sequence[str | Rule] = (),
    error: Callable[..., Any] | None = None,
    oracle: Oracle | None = None,
    strategy: KnobStrategy | Callable[[Space], KnobStrategy] | None = None,
    fill: Fill | None = None,
    recipes: Sequence[str] = RECIPES,
    most_work: int = DEFAULT_MAX_WORK,
    bins: Bins | Sequence[str] = (),
    frameworks: Mapping[str, Binding] | None = None,
    summary: str | None = None,
    limits: Limits | None = None,
    settings: Mapping[str, Sequence[str | bool]] | None = None,
    configure: Callable[[Settings], Limits] | None = None,
    check_outputs: Callable[[Tensors], None] | None = None,
    notes: Notes | None = None,
    conventions: Mapping[str, Settings] | None = None,
    extras: Mapping[str, str] | None = None,
    batch_parts: BatchParts | None = None,
    output_axes: Mapping[str, str] | None = None,
    exact_recipe: str | None = None,
    sizes: Sizes | None = None,
) -> None:
    """Declare an operator, named `family.operator`.

    Inputs, outputs and parameters:
        inputs: each tensor, as `(dtype, shape)`, a `Tensor`, or a domain such as `Indices`.
        outputs: each tensor that it returns, in order, as `(dtype, shape)` or a `Tensor`. Without
            this, the outputs are whatever the reference gives, and a single one is named `y`.
        mutates: the inputs that it updates in place. The final contents of each are an output.
        knobs: the values of each size and parameter.
        optional: the inputs that a case may lack. Each gets a flag, such as `has_bias`.
        facts: further names for conditions, each an expression over earlier ones.
        rules: conditions that every valid case meets.
        extras: by name, conditions that a case meets only for a target that asks for them.

    The correct output, from one of:
        reference: `reference(**inputs, **params)` returns the output, or a tuple or dict of them.
            `error` takes the same arguments, and returns the absolute error that is allowed.
        oracle: `oracle(case, settings)` returns an `Expectation`.

    How cases are generated:
        strategy: a Hypothesis strategy of dicts of knobs, or a function from the space of a run to
            one. Knobs that it leaves out are drawn from their values.
        fill: `fill(rng, facts)` returns some or all of the input tensors.
        recipes: the values of the fact `data`, by which `fill` can vary its data.
        exact_recipe: a recipe under which a float sum is exact however long it is, so that one
            lost term shows. A model's float layers get it, in place of the first recipe.
        most_work: the upper limit of the fact `work` in small cases, unless a run's conditions ask
            for more. A value below the default limits the large cases too.
        sizes: a `Sizes`, which describes its large cases.
        bins: conditions that a run should cover, or a `Bins`.

    How targets run it:
        frameworks: a `Binding` for each built-in framework that has the operator.
        summary: one line for `kfuzz list`. By default, the reference's first docstring line.
        limits: the `Limits` of a target that declares none of its own.
        settings: keys that a target may set, each with its values and the default first.
        configure: `configure(settings)` returns further `Limits` for a target's settings.
        check_outputs: raises `Fault` if a target's additional outputs are wrong.
        notes: `notes(case, settings, outputs)` returns sentences for a finding.
        conventions: other ways to compute it, each a description with settings. A finding names one
            that matches every output that was tried. The key `when` is a condition that one of
            the failing cases must meet.
        batch_parts: `batch_parts(case)` returns parts of a case that can be run on their own, each
            as `(description, inputs, index)`. A target that sets `batch_invariant` must then
            return exactly `y[index]` for that part.
        output_axes: names for the last axes of `y`, each with the fact that is its length.
            Findings use them to say where the errors are.
    """
    with error_context(f"add_kernel({name!r})"):
        check_new_name(name)
        if isinstance(strategy, Mapping):
            raise UsageError(
                "strategy: is a dict. Give the knobs' values as knobs={...}. To draw some knobs "
                "from strategies, add strategy=st.fixed_dictionaries({...})"
            )
        signature = signature_of(
            name,
            inputs,
            _listed(optional),
            knobs or {},
            recipes,
            facts or {},
            _listed(rules),
            extras or {},
            outputs,
            _listed(mutates),
        )
        with error_context("sizes"):
            signature.sizes = sizes_of(sizes or Sizes(), signature, "work" in (facts or {}))
        if reference and not oracle:
            by_reference = ReferenceOracle(signature, reference, error)
            full_oracle: Oracle = by_reference
            notes = notes or by_reference.notes
        elif oracle and not (reference or error):
            full_oracle = partial(checked_oracle, name, oracle)
        else:
            raise UsageError("give either a reference, optionally with `error`, or an oracle")
        if signature.outputs:
            full_oracle = partial(as_declared, signature, full_oracle)
        with error_context("bins"):
            bins = bins_of(bins if isinstance(bins, Bins) else _listed(bins), signature)
        with error_context("frameworks"):
            bindings = _bindings(frameworks or {}, signature)
        settings = dict(settings or {})
        if batch_parts:
            settings["batch_invariant"] = (False, True)
        with error_context("settings"):
            _check_settings(settings)
        if unknown_names := set((output_axes or {}).values()) - signature.names:
            raise UsageError(f"output_axes: {unknown('fact', min(unknown_names), signature.names)}")
        for description, changes in (conventions or {}).items():
            if not isinstance(changes, Mapping) or not changes.keys() <= {*settings, "when"}:
                raise UsageError(
                    f"conventions[{description!r}]: must be a dict of the kernel's settings"
                )
        if exact_recipe is not None and exact_recipe not in recipes:
            raise UsageError(f"exact_recipe: {unknown('recipe', str(exact_recipe), recipes)}")
        small_tensors = partial(filled, signature, fill, bool(error or oracle))
        tensors = partial(inputs_of_any_size, signature, small_tensors)
        is_users = not (strategy is None or isinstance(strategy, Proposals))
        KERNELS[name] = Kernel(
            signature=signature,
            summary=summary or _first_line(reference or oracle),
            oracle=full_oracle,
            strategy=Strategy(_knob_strategy(strategy), tensors, most_work, is_users),
            bins=bins,
            limits=checked_limits("limits", limits or Limits(), signature),
            settings=settings,
            configure=partial(_configured, configure, signature),
            check_outputs=partial(checked_outputs, name, check_outputs or (lambda outputs: None)),
            notes=partial(checked_notes, name, notes or (lambda *_: [])),
            conventions=conventions or {},
            frameworks=bindings,
            batch_parts=batch_parts and partial(checked_batch_parts, name, batch_parts),
            output_axes=dict(output_axes or {}),
            exact_recipe=exact_recipe,
        )


def _listed(given: Iterable[Any]) -> list[Any]:
    """Return the items as a list. A string, or any other single value, counts as one item."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _first_line(function: object) -> str:
    return (function.__doc__ or "your own").strip().partition("\n")[0]


def _knob_strategy(
    given: KnobStrategy | Callable[[Space], KnobStrategy] | None,
) -> Callable[[Space], SearchStrategy[Facts]]:
    if given is None:
        return default_knobs
    if isinstance(given, Proposals):  # it sets every knob, and only to a value that is allowed
        return given
    if isinstance(given, SearchStrategy):
        return partial(completing, given)
    if callable(given):
        if not inspect.signature(given).parameters:
            raise UsageError("strategy: is a function of no arguments. Call it, as in mine()")
        return lambda space: completing(given(space), space)
    raise UsageError("strategy: must be a Hypothesis strategy, or a function that returns one")


def _check_settings(settings: Mapping[str, Sequence[str | bool]]) -> None:
    for name, values in settings.items():
        is_listed = isinstance(values, list | tuple) and len(values) > 0
        if not (
            is_word(name) and is_listed and all(isinstance(v, str | bool | int) for v in values)
        ):
            raise UsageError(f"{name}: must be a lower-case name, with a tuple of words or flags")
        if name == "where":  # `Kernel.expect_under` reads it as a framework's further settings
            raise UsageError("'where' is reserved, so give the setting another name")


def _configured(
    configure: Callable[[Settings], Limits] | None, signature: Signature, settings: Settings
) -> Limits:
    what = f"configure of {signature.name}"
    limits = call_user_code(what, configure, settings) if configure else Limits()
    return checked_limits(what, limits, signature)


def _bindings(frameworks: Mapping[str, Binding], signature: Signature) -> dict[str, Binding]:
    options = [name for name, knob in signature.knobs.items() if knob.role is Role.OPTION]
    for name, binding in frameworks.items():
        if name not in FRAMEWORK_NAMES:
            raise unknown("framework", name, FRAMEWORK_NAMES)
        if not isinstance(binding, Binding):
            raise UsageError(f"{name}: must be a kfuzz.Binding")
        if unknown_names := set(binding.options) - set(options):
            raise UsageError(f"{name}: {unknown('option', min(unknown_names), options)}")
    return {
        name: checked_binding(f"the {name} binding of {signature.name}", binding, signature)
        for name, binding in frameworks.items()
    }
