"""The settings by which a target says how it computes in floats."""

from kfuzz.refs.nn_formats import INPUT_FORMATS

FLOAT_SETTINGS: dict[str, tuple[str | bool, ...]] = {
    # Of float16 and bfloat16 sums. "any" admits the data's own type too.
    "accumulator": ("any", "float32"),
}
# For kernels that multiply two tensors.
PRODUCT_SETTINGS = FLOAT_SETTINGS | {"input_precision": ("float32", *INPUT_FORMATS)}
PRECISIONS = {
    "a unit that rounds float32 inputs to TF32": {"input_precision": "tf32"},
    "a unit that rounds float32 inputs to bfloat16": {"input_precision": "bfloat16"},
}
