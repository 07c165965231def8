"""Cases that are too large to check in one piece."""

from random import Random

import numpy as np
import pytest

import kfuzz
from kfuzz.core import tensors
from kfuzz.core.casefile import parse_record
from kfuzz.core.limits import Limits
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.operators.registry import KERNELS
from kfuzz.output import tensor_text
from kfuzz.space.parts import Parts
from kfuzz.space.records import from_record
from kfuzz.space.regions import region
from kfuzz.targets.reference import Reference


class Returning(Target):
    name, kernels = "returning", ()

    def __init__(self, y):
        self.y = y

    def limits(self, kernel):
        return Limits()

    def run(self, case, trace=None):
        return {"y": self.y}


@pytest.mark.parametrize("name", KERNELS)
def test_a_slice_of_an_independent_axis_gives_that_slice_of_the_output(name):
    kernel, rng = KERNELS[name], Random(0)
    comparison = Comparison(kernel, Reference({name: kernel}))
    space = region(comparison.space, kernel.strategy, ()).space

    def outputs_of(case):
        expected = kernel.expect(case, comparison.target).outputs
        return {output: each.value for output, each in expected.items()}

    for seed in range(8):
        facts = kernel.strategy.sample(space, rng, 20)
        declared = kernel.signature.sizes.independent(facts, {})
        splits = [tuple(knob for knob in split if facts[knob] > 1) for split in declared]
        splits = [split for split in splits if split]
        if not splits:
            continue
        case = kernel.signature.case(facts, kernel.strategy.tensors(facts, seed))
        parts = Parts(kernel.signature, case, splits, outputs_of)
        part = {split: range(n // 2, n) for split, n in parts.lengths.items()}
        alone = outputs_of(parts.case(part))
        for output, share in parts.outputs(outputs_of(case), part).items():
            np.testing.assert_allclose(np.float64(share), np.float64(alone[output]), rtol=1e-6)


def test_the_checksum_finds_one_wrong_tile_or_one_lane_of_every_tile():
    kernel, rng = KERNELS["nn.matmul"], np.random.default_rng(1)
    facts = kernel.signature.completed({"dtype": "float32", "m": 2304, "k": 64, "n": 2304})
    a, b = rng.standard_normal((2304, 64), np.float32), rng.standard_normal((64, 2304), np.float32)
    case = kernel.signature.case(facts, {"a": a, "b": b})
    assert Comparison(kernel, Returning(a @ b)).judge(case).failure is None
    tiles = np.s_[:128, 2176:], np.s_[777:905, 1301:1429], np.s_[1536:1664, 384:512]
    for wrong in (*tiles, np.s_[:, 77::128]):
        y = a @ b
        y[wrong] *= 1.001
        assert Comparison(kernel, Returning(y)).judge(case).failure.kind == "mismatch"


@pytest.mark.parametrize(
    ("name", "tensor", "knobs"),
    [
        ("nn.attention", "q", {"batch": 2, "kv_heads": 12, "q_length": 512, "kv_length": 512}),
        ("nn.max_pool2d", "x", {"batch": 8, "channels": 4, "height": 400, "width": 400}),
    ],
)
def test_no_two_heads_or_images_of_a_layer_are_equal(name, tensor, knobs):
    kernel = KERNELS[name]
    array = kernel.strategy.tensors(kernel.signature.completed(knobs), 1)[tensor]
    planes = [plane.tobytes() for item in array for plane in item]
    assert len(set(planes)) == len(planes)


@pytest.mark.parametrize(
    "fields",
    [
        *({"real": ["n == 768"]}, {"real": {1: "n == 768"}}, {"tiles": ["n"]}, {"checksum": 3}),
        *({"independent": None}, {"independent": [1]}, {"lengths": 5}, {"lengths": ["huge_row"]}),
    ],
)
def test_bad_sizes_are_refused(fields):
    declared = {"inputs": {"x": ("int8", ("n",))}, "knobs": {"n": range(1, 9)}}
    with pytest.raises(kfuzz.UsageError, match="sizes: "):
        kfuzz.add_kernel("my.bad_sizes", lambda x: x, **declared, sizes=kfuzz.Sizes(**fields))


def test_a_large_tensor_of_one_value_is_stored_in_a_few_bytes():
    x = np.full((3, 50_000), -0.0, np.float32)
    record = tensors.encode(x)
    assert record.hex == "00000080"
    assert tensors.decode(record, "x").tobytes() == x.tobytes()
    assert tensor_text.values(record).startswith("all -0")


def test_the_recipe_gives_the_tensor_that_the_docs_show():
    x = {"dtype": "int8", "shape": [2, 4], "recipe": "gather-1", "hex": "0a141e"}
    x |= {"axes": [[3, 5]], "seed": 1}
    record = parse_record({"kernel": "nn.reduce_sum", "params": {"axes": [0]}, "inputs": {"x": x}})
    case = from_record(KERNELS["nn.reduce_sum"].signature, record)
    assert case.inputs["x"].tolist() == [[20, 30, 30, 20], [20, 20, 30, 30]]
