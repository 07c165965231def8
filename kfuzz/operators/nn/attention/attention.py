"""Declares scaled dot-product attention, with grouped key heads and masks."""

import math
from collections.abc import Iterator

from kfuzz import Bins, CaseWithFacts, Sizes, Tensor, Values, add_kernel
from kfuzz.bounds import FLOAT_PRODUCT_CONVENTIONS, FLOAT_PRODUCT_SETTINGS
from kfuzz.operators.nn.attention import bindings, bounds, readers
from kfuzz.operators.nn.attention.data import RECIPES, fill
from kfuzz.operators.nn.shared.batch_parts import parts_along
from kfuzz.operators.nn.shared.dtypes import FLOATS
from kfuzz.operators.nn.shared.options import mode_groups
from kfuzz.operators.nn.shared.sizes import TILE
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    FLAG,
    MAX_TILED_WORK,
    SIZE,
    BatchPart,
    CStarter,
    Parts,
    add_parts,
    describe_events,
    knobs_of,
    tile_bins,
    view_knobs,
)

# The usual scales of these head sizes, the powers of two first, and two that are usual for none.
_HEAD_SIZES = (1, 4, 16, 64, 256, 2, 8, 32, 128, 3, 5, 40, 80, 96)
SCALES = (*(1 / math.sqrt(size) for size in _HEAD_SIZES), 0.3, 2.0)
_KEYS = Tensor("dtype", ("batch", "kv_heads", "kv_length", "head_size"), order="plain")
_MASK_SHAPE = (
    "batch if mask_per_batch else 1",
    "heads if mask_per_head else 1",
    "q_length",
    "kv_length",
)
_AXES = ("q_length", "kv_length", "head_size")
# A prompt with BERT's heads, one with Llama's, and a step of decoding after a long prompt.
_REAL = (
    "heads == 12 and q_length == kv_length == 64 and head_size == 64",
    "q_length == kv_length == 256 and head_size == 128",
    "q_length == 1 and kv_length == 2048 and head_size == 128",
)
_SIZES = Sizes(
    lengths=["q_length", "kv_length", "heads"],
    products=["q_length * kv_length", "kv_length * head_size", "outputs"],
    tiles={"q_length": TILE, "kv_length": TILE, "head_size": 32},
    real={text: text for text in _REAL},
    huge=["batch == huge_rows and kv_length * 128 == huge_row and head_size == 128"],
    independent=["batch", "kv_heads"],
)

_EVENTS = {
    "special_input": "data == 'specials' and batch > 1",
    "exp_overflows_float16": "data == 'extremes'",
    "exp_overflows": "data == 'extremes'",
    "exp_underflows": "data == 'negative'",
    "negative_scores": "data == 'negative'",
    "maximum_rises": "data == 'rising' and kv_length > 1",
    "first_key_masked": "has_mask and kv_length > 1 and q_length > 3",
}
_BINS = Bins(
    groups={
        **tile_bins(_AXES, "kv_length"),
        **mode_groups(FLOATS, bindings.OPTIONS),
        "causal": ["causal", "not causal"],
        "lengths": [
            "q_length == 1 and kv_length > 16",
            "1 < q_length < kv_length",
            "q_length > kv_length > 1",
            "q_length == kv_length and 1 < kv_length < 16",
            "q_length == kv_length and kv_length > 64 and kv_length % 16 != 0",
            "q_length == kv_length and kv_length > 128 and kv_length % 64 == 0",
        ],
        "heads": [
            "heads == 1",
            "kv_heads > 1 and group_heads == 1",
            "kv_heads == 1 and group_heads > 1",
            "kv_heads > 1 and group_heads > 1",
            "kv_heads > 2 and group_heads > 2 and kv_heads != group_heads",
        ],
        "batch": ["batch == 1", "batch > 1"],
        "scale": ["usual_scale and head_size > 1", "not usual_scale", "scale > 1"],
        "offset": [
            "0 < causal_offset == kv_length - q_length",
            "0 < causal_offset < kv_length - q_length",
            "causal_offset > 64 and causal_offset % 16 != 0 and q_length > 1",
        ],
        "mask": [f"has_mask and mask_kind == {kind!r}" for kind in ("boolean", "additive")],
        "mask shape": [
            "has_mask and not mask_per_batch and batch > 1",
            "has_mask and not mask_per_head and heads > 1",
            "mask_per_batch and batch > 1 and not mask_per_head and heads > 1",
            "mask_per_head and group_heads > 1 and kv_heads > 1",
        ],
    },
    crosses=[
        ("tails", "causal", "dtype"),
        ("tails", "mask"),
        ("tails", "code path"),
        ("lengths", "causal", "dtype"),
        ("lengths", "heads"),
        ("heads", "batch", "causal"),
        ("mask", "causal", "dtype"),
    ],
    events=_EVENTS,
    descriptions=describe_events(_EVENTS),
    relations=["q_length != kv_length", "q_length > kv_length", "q_length < kv_length"],
    growable=_AXES,
)


def batch_parts(case: CaseWithFacts) -> Iterator[BatchPart]:
    names = ["q", "k", "v", "mask"] if case.params["mask_per_batch"] else ["q", "k", "v"]
    return parts_along(case, "sequence", dict.fromkeys(names, -4), -4, case.facts["batch"])


add_kernel(
    "nn.attention",
    summary="scaled dot-product attention, with grouped key heads and a causal mask",
    inputs={
        "q": Tensor(
            "dtype", ("batch", "kv_heads * group_heads", "q_length", "head_size"), order="plain"
        ),
        "k": _KEYS,
        "v": _KEYS,
        "mask": Tensor(
            "'uint8' if mask_kind == 'boolean' else dtype",
            _MASK_SHAPE,
            when="has_mask",
            order="plain",
        ),
    },
    knobs={
        "dtype": FLOATS,
        **knobs_of(SIZE, "batch", "kv_heads", "group_heads", *_AXES),
        "scale": Values(SCALES),
        "causal": FLAG,
        "causal_offset": Values(range(2**20), when="causal"),
        "has_mask": FLAG,
        "mask_kind": Values(("boolean", "additive"), when="has_mask"),
        **knobs_of(Values(FLAG, when="has_mask"), "mask_per_batch", "mask_per_head"),
        **bindings.OPTIONS,
        **view_knobs(several_inputs=True),
    },
    extras={"mask": "has_mask", "causal_offset": "causal_offset != 0"},
    facts={
        "heads": "kv_heads * group_heads",
        "usual_scale": "0.9999 < scale * scale * head_size < 1.0001",
        "outputs": "batch * heads * q_length * head_size",
        "work": "outputs * kv_length",
        "footprint": "2 * outputs + batch * heads * kv_length * (q_length + 2 * head_size)",
    },
    oracle=bounds.oracle,
    settings=FLOAT_PRODUCT_SETTINGS,
    conventions=FLOAT_PRODUCT_CONVENTIONS,
    batch_parts=batch_parts,
    output_axes={"sequence": "batch", "head": "heads", "query": "q_length", "column": "head_size"},
    sizes=_SIZES,
    strategy=standard.ATTENTION,
    fill=fill,
    recipes=RECIPES,
    most_work=MAX_TILED_WORK,
    bins=_BINS,
    frameworks=bindings.BINDINGS,
)
add_parts(
    "nn.attention",
    Parts(onnx={"Attention": readers.read_onnx}, c=CStarter("nn/attention/attention.c")),
)
