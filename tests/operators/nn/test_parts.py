"""Every standard operator has each binding, reader and starter, or a gap that is declared here."""

import pytest

from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.kernel import FRAMEWORK_NAMES
from kfuzz.operators.parts import TEMPLATE_FOLDER, parts_of
from kfuzz.operators.registry import KERNELS

STANDARD = [name for name in MODULE_OF if name.startswith("nn.")]
NO_OPERATOR = "the framework has no such operator"
NOT_WRITTEN = "nobody has written it"
POOLS_NOT_2D = "avg_pool1d avg_pool3d max_pool1d max_pool3d"
NOT_IN_TFLITE = f"conv1d {POOLS_NOT_2D} attention layer_norm rms_norm"
# For each part, the kernels that lack it, by the reason.
GAPS = {
    "onnxruntime": {},
    "torch": {},
    "jax": {NO_OPERATOR: "quantize dequantize"},
    "litert": {NO_OPERATOR: NOT_IN_TFLITE, NOT_WRITTEN: "conv3d"},
    "tflite-micro": {
        NO_OPERATOR: f"{NOT_IN_TFLITE} conv3d",
        NOT_WRITTEN: "conv2d conv_transpose2d avg_pool2d max_pool2d matmul fully_connected",
    },
    "tosa": {
        NO_OPERATOR: f"conv1d {POOLS_NOT_2D} fully_connected attention reduce_mean softmax "
        "cumsum layer_norm rms_norm quantize dequantize",
        NOT_WRITTEN: "conv_transpose2d",
    },
    "ONNX reader": {},
    "TensorFlow Lite reader": {
        NO_OPERATOR: NOT_IN_TFLITE,
        NOT_WRITTEN: "conv3d argmax slice gather quantize dequantize cast",
    },
    "C starter": {},
    "RTL starter": {
        NOT_WRITTEN: f"conv1d conv3d conv_transpose2d {POOLS_NOT_2D} attention activation "
        "reduce_sum reduce_mean reduce_max argmax cumsum softmax layer_norm rms_norm "
        "transpose pad concat slice gather resize2d quantize dequantize cast"
    },
}


def missing_parts(kernel):
    parts = parts_of(kernel)
    present = {
        **{name: name in KERNELS[kernel].frameworks for name in FRAMEWORK_NAMES},
        "ONNX reader": parts.onnx,
        "TensorFlow Lite reader": parts.tflite,
        "C starter": parts.c,
        "RTL starter": parts.rtl,
    }
    return {part for part, is_present in present.items() if not is_present}


def lacking(part):
    return {f"nn.{name}" for names in GAPS[part].values() for name in names.split()}


@pytest.mark.parametrize("kernel", STANDARD)
def test_the_parts_that_are_missing_are_the_declared_gaps(kernel):
    assert missing_parts(kernel) == {part for part in GAPS if kernel in lacking(part)}


@pytest.mark.parametrize("part", GAPS)
def test_each_gap_names_a_kernel(part):
    assert lacking(part) <= set(STANDARD)


def test_the_templates_are_those_that_the_starters_name():
    starters = (starter for parts in map(parts_of, MODULE_OF) for starter in (parts.c, parts.rtl))
    named = {TEMPLATE_FOLDER / f"{starter.template}.jinja" for starter in starters if starter}
    assert named == set(TEMPLATE_FOLDER.rglob("*.jinja"))


@pytest.mark.parametrize("model_format", ["onnx", "tflite"])
def test_no_two_readers_claim_one_operator(model_format):
    readers = {}
    for kernel in STANDARD:
        for operator, reader in getattr(parts_of(kernel), model_format).items():
            assert readers.setdefault(operator, reader) is reader, operator
