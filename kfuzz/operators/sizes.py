"""`Sizes`, by which a declaration describes its large cases, and the defaults for what it omits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import msgspec

from kfuzz.core.case import Facts
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.errors import UsageError, unknown
from kfuzz.operators.callbacks import call_user_code
from kfuzz.operators.kernel import Settings
from kfuzz.space.conditions import Condition
from kfuzz.space.knobs import KnobList
from kfuzz.space.signature import Signature
from kfuzz.space.sizes import ROW, ROWS, Checksum, KernelSizes, Split
from kfuzz.space.tensor_spec import TensorSpec
from kfuzz.space.where import read_expression

DEFAULT_TILE = 32
REAL_WIDTHS = (768, 4096)

Axes = Sequence[str | Sequence[str]]
_KINDS: dict[str, object] = {
    **dict.fromkeys(("lengths", "products", "huge"), str | list[str] | None),
    "tiles": dict[str, int] | None,
    "real": dict[str, str] | None,
    "independent": str | list[str | list[str]],
}


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The sizes that make an operator's cases large. What is left out follows from its inputs.

    A *size* is a fact, or an expression over facts, that grows with the axes of the inputs.
    """

    lengths: Sequence[str] | None = None  # sizes that are each made long alone
    products: Sequence[str] | None = None  # sizes that are made large through several axes at once
    tiles: Mapping[str, int] | None = None  # the sizes that kernels tile, each with a usual tile
    real: Mapping[str, str] | None = None  # layers of real models, each a name and a condition
    # Conditions under which one tensor has `huge_rows` rows, outermost, of `huge_row` elements.
    huge: Sequence[str] | None = None
    # The axes along which an output depends only on the inputs at the same index, outermost first.
    # Each is a knob, or the knobs that broadcast together. It may be a function of the facts and of
    # a target's settings, which are empty where no target is known.
    independent: Axes | Callable[[Facts, Settings], Axes] = ()
    # `checksum(case, y)` returns an array of y's rank, with a score for each equal block of `y`
    # that is high where the block is probably wrong. It returns None if it cannot tell.
    checksum: Checksum | None = None


def sizes_of(given: Sizes, signature: Signature, knows_work: bool) -> KernelSizes:
    """Validate a declaration's sizes, and fill in the defaults."""
    if not isinstance(given, Sizes):
        raise UsageError("must be a kfuzz.Sizes")

    for name, kind in _KINDS.items():
        if not (name == "independent" and callable(given.independent)):
            try:
                msgspec.convert(getattr(given, name), kind)
            except msgspec.ValidationError as error:
                raise UsageError(f"{name}: {error}") from None
    if not (given.checksum is None or callable(given.checksum)):
        raise UsageError("checksum: must be a function")

    def read(text: str, *more_names: str) -> Condition:
        return read_expression(text, signature, {*signature.names, *more_names})

    def or_else(texts: Sequence[str] | None, default: Iterable[str]) -> list[str]:
        return [texts] if isinstance(texts, str) else list(default if texts is None else texts)

    last_axes = list(_last_axes(signature))
    tiles = dict.fromkeys(last_axes, DEFAULT_TILE) if given.tiles is None else given.tiles
    if not all(type(tile) is int and tile > 1 for tile in tiles.values()):
        raise UsageError("tiles: each must be a whole number, 2 or more")
    widths = (f"{axis} == {width}" for axis in last_axes[-1:] for width in REAL_WIDTHS)
    real = {text: text for text in widths} if given.real is None else given.real
    if not callable(given.independent):
        _as_splits(signature, given.independent)
    return KernelSizes(
        lengths={text: read(text) for text in or_else(given.lengths, _lengths(signature))},
        products={text: read(text) for text in or_else(given.products, _products(signature))},
        tiles={text: (read(text), tile) for text, tile in tiles.items()},
        real={name: read(text) for name, text in real.items()},
        huge=[read(text, ROWS, ROW) for text in or_else(given.huge, _huge(signature.main_input))],
        independent=partial(_independent, signature, given.independent),
        checksum=given.checksum
        and partial(call_user_code, f"the checksum of {signature.name}", given.checksum),
        tensor_bytes=lambda: read(_tensor_bytes(signature)),
        knows_work=knows_work,
    )


def _independent(
    signature: Signature,
    given: Axes | Callable[[Facts, Settings], Axes],
    facts: Facts,
    settings: Settings,
) -> list[Split]:
    what = f"the independent axes of {signature.name}"
    axes = call_user_code(what, given, facts, settings) if callable(given) else given
    return _as_splits(signature, axes)


def _as_splits(signature: Signature, axes: Axes) -> list[Split]:
    listed = [axes] if isinstance(axes, str) else axes
    splits = [(axis,) if isinstance(axis, str) else tuple(axis) for axis in listed]
    if unknown_names := {knob for split in splits for knob in split} - signature.axes:
        raise UsageError(f"independent: {unknown('axis', min(unknown_names), signature.axes)}")
    return splits


def _lengths(signature: Signature) -> Iterator[str]:
    """Yield each axis. Of a shape whose rank varies, only the first and the last are listed."""
    shapes = [shape for shape in signature.lists.values() if not shape.is_parameter]
    items = {item for shape in shapes for item in shape.items}
    yield from (name for name in signature.knobs if name in signature.axes - items)
    for shape in shapes:
        yield from shape.items[:2] if shape.from_end else (shape.items[0], f"{shape.name}_last")


def _products(signature: Signature) -> Iterator[str]:
    main = signature.main_input
    if main.varying_axes or sum(bool(factor.names) for factor in main.factors) > 1:
        yield _elements(main)
    if "outputs" in signature.facts:
        yield "outputs"


def _elements(spec: TensorSpec) -> str:
    factors = (
        f"prod({axis.name})" if isinstance(axis, KnobList) else axis.name or f"({axis})"
        for axis in spec.shape
        if isinstance(axis, KnobList) or axis.text != "1"
    )
    return " * ".join(factors) or "1"


def _last_axes(signature: Signature) -> Iterator[str]:
    """Yield the last two axes of the main input, which are those that a kernel usually tiles."""
    axes: list[str] = []
    for axis in signature.main_input.shape:
        if isinstance(axis, KnobList):
            axes += [f"{axis.name}[-2]", f"{axis.name}[-1]"][-len(axis.items) :]
        elif axis.names:
            axes.append(axis.name or f"({axis})")
    return iter(dict.fromkeys(axes[-2:]))


def _huge(main: TensorSpec) -> Iterator[str]:
    first, *rest = main.shape or (None,)
    if isinstance(first, KnobList) and len(first.items) > 1:
        yield f"{first.name} == [{ROWS}, {ROW}]"
    elif first and rest and not main.varying_axes:
        yield f"({first}) == {ROWS} and ({rest[-1]}) == {ROW}"


def _tensor_bytes(signature: Signature) -> str:
    """Return an expression for the bytes of the outputs, and of the inputs that are not details."""

    def term(elements: str, dtype: str) -> str:
        sizes = {n: tuple(k for k, d in DTYPES.items() if d.numpy.itemsize == n) for n in (8, 4, 2)}
        choices = "".join(f"{n} if ({dtype}) in {names} else " for n, names in sizes.items())
        return f"{elements} * ({choices}1)"

    main = signature.main_input
    inputs = [spec for spec in signature.inputs.values() if spec.when is None or spec.when.name]
    terms = [
        f"({term(_elements(spec), spec.dtype.text)} if {spec.when or 1} else 0)"
        for spec in (*inputs, *(s for n, s in signature.outputs.items() if n in signature.returned))
    ]
    if not signature.declares_outputs:
        elements = "outputs" if "outputs" in signature.facts else _elements(main)
        terms.append(term(elements, "y_dtype" if "y_dtype" in signature.facts else main.dtype.text))
    return " + ".join(terms)
