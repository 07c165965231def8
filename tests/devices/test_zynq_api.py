"""`kfuzz.zynq`, as a driver of one's own uses it."""

from contextlib import suppress
from random import Random

import numpy as np
import pytest
from devices.test_zynq_v1 import case, data, ew_add, filtered, pool

from kfuzz import Fault, UsageError, zynq
from kfuzz.project.catalogue import MODELS

X = np.arange(12, dtype=np.float16).reshape(2, 3, 2)
ONE, TWO, MINUS_ONE = 0x3C00, 0x4000, 0xBC00
POISON = 1124


class Rig:
    """A KD device with an input and an output, and a job that doubles the input."""

    def __init__(self, checks=True):
        self.device = zynq.KdDevice(checks=checks)
        self.x, self.y = self.device.input("x", X), self.device.output("y", *X.shape)

    def submit(self, **changes):
        sizes = {"image_h": 2, "image_w": 3, "image_channels": 2}
        job = {"image": self.x, "addend": self.x, "result": self.y, **sizes}
        self.device.submit("ew", **job | {"const0": ONE, "const1": ONE, "relu": 0} | changes)

    def run(self, **changes):
        self.submit(**changes)
        return self.device.wait()

    def result(self):
        self.device.invalidate(self.y)
        return self.device.read_pixels(self.y)

    def unflushed(self):
        image = self.device.output("staged", *X.shape)
        self.device.write_pixels(image, X)
        return image

    def flushed(self):
        image = self.unflushed()
        self.device.flush(image)
        return image


def test_a_job_gives_its_result_and_scale_pair():
    rig = Rig()
    [pair] = rig.run(const0=TWO, const1=MINUS_ONE)
    np.testing.assert_array_equal(rig.result(), X, strict=True)
    assert pair.tolist() == zynq.scale_pair(X).tolist() == np.float32([11 / 127, 127 / 11]).tolist()


def test_a_job_may_read_the_result_of_one_that_is_still_queued():
    rig = Rig()
    doubled = rig.device.output("doubled", *X.shape)
    rig.submit(result=doubled)
    assert len(rig.run(image=doubled)) == 2
    np.testing.assert_array_equal(rig.result(), 3 * X)


def half_flushed(rig):
    image = rig.unflushed()
    rig.device.flush(image, image.nbytes - 1)
    rig.run(image=image)


def dirty_output(rig):
    rig.device.write_pixels(rig.y, 0 * X)
    rig.run()


def invalidated_too_early(rig):
    rig.device.invalidate(rig.y)
    rig.run()
    rig.device.read_pixels(rig.y)


def while_running(action):
    def misuse(rig):
        image = rig.flushed()
        rig.submit(image=image)
        action(rig, image)

    return misuse


def in_place(rig):
    image = rig.flushed()
    rig.run(image=image, result=image.address + image.row_bytes, image_h=1)  # apart, so allowed
    rig.run(image=image, result=image)


def freed(rig):
    rig.device.free(rig.y)
    rig.run()


def one_row(rig):
    rig.run(image_h=1)
    rig.result()


RULE = "broken-rule"
BROKEN = [
    (lambda rig: rig.run(image=rig.unflushed()), RULE, "flush-inputs"),
    (half_flushed, RULE, "flush-inputs"),
    (dirty_output, RULE, "flush-outputs"),
    (invalidated_too_early, RULE, "invalidate-results"),
    (while_running(lambda rig, image: rig.device.write_pixels(image, X)), RULE, "wait-for-job"),
    (while_running(lambda rig, image: rig.device.free(image)), RULE, "wait-for-job"),
    (while_running(lambda rig, image: rig.result()), RULE, "wait-for-job"),
    (in_place, RULE, "separate-result"),
    (lambda rig: rig.run(result=rig.y.address + 2), "out-of-bounds", "y"),
    (lambda rig: rig.run(result=rig.y.address - 2), "out-of-bounds", "y"),
    (lambda rig: rig.run(result=0), "out-of-bounds", "no buffer"),
    (lambda rig: rig.device.flush(rig.y, rig.y.nbytes + 1), "out-of-bounds", "y"),
    (freed, "use-after-free", "y"),
    (lambda rig: rig.run(result=rig.device.input("z", X)), "modified-input", "z"),
    (lambda rig: rig.device.write_pixels(rig.x, X), "modified-input", "x"),
    (one_row, "unwritten", "y"),
    (lambda rig: rig.run(image_h=-1), "invalid-job", "field range"),
    (lambda rig: rig.run(image_w=0), "invalid-job", "empty image"),
]


@pytest.mark.parametrize(("misuse", "kind", "site"), BROKEN)
def test_a_broken_rule_is_a_fault_that_names_it(misuse, kind, site):
    with pytest.raises(Fault) as caught:
        misuse(Rig())
    assert (caught.value.kind, caught.value.site) == (kind, site)
    assert site in str(caught.value) or kind == "invalid-job"


def test_the_padding_of_an_image_may_stay_unwritten():
    rig = Rig()
    for row, pixels in enumerate(X):
        rig.device.write(rig.y.address + row * rig.y.row_bytes, pixels)
    np.testing.assert_array_equal(rig.device.read_pixels(rig.y), X)


def test_without_checks_the_data_is_stale():
    rig = Rig(checks=False)
    rig.run(image=rig.unflushed())
    assert (rig.device.read_pixels(rig.y) == POISON).all()
    np.testing.assert_array_equal(rig.result(), X + POISON)
    dirty_output(rig)
    rig.device.evict()
    assert not rig.result().any()


def test_the_cache_agrees_with_one_that_tracks_each_byte():
    rng, size = Random(1), 256
    device = zynq.V1Device(checks=False)
    buffer, source = device.allocate("buffer", size), device.allocate("source", size)
    memory, seen = np.full((2, size), 0x64, np.uint8)
    is_dirty = np.zeros(size, bool)
    for step in range(1500):
        start = rng.randrange(0, size, 2)
        length = rng.choice((size - start, rng.randrange(0, size - start, 2) + 2))
        span, values = slice(start, start + length), np.full(length, step % 0x70, np.uint8)
        action = rng.choice(("write", "job", "flush", "invalidate"))
        if action == "write":
            device.write(buffer + start, values)
            seen[span], is_dirty[span] = values, True
        elif action == "job":
            device.write(source, values)
            device.flush(source)
            job = {"convert_cmd": 0, "convert_length": length // 2}
            device.run("bypass", image=source, result=buffer + start, **job)
            memory[span] = values
        elif action == "flush":
            device.flush(buffer + start, length)
            memory[span], is_dirty[span] = np.where(is_dirty, seen, memory)[span], False
        else:
            device.invalidate(buffer + start, length)
            seen[span], is_dirty[span] = memory[span], False
        assert device.read(buffer, np.uint8, size).tobytes() == seen.tobytes(), step


def test_a_timeout_fails_that_pe_alone_until_the_device_is_reset():
    device = zynq.V1Device()
    x, y = device.input("x", X[:1]), device.output("y", *X[:1].shape)
    bypass = {"image": x, "result": y, "convert_cmd": 0, "convert_length": 16}
    device.lose_interrupt()
    with pytest.raises(Fault, match="the bypass PE did not signal"):
        device.run("bypass", **bypass)
    assert device.result_pair().tolist() == zynq.scale_pair(X[:1]).tolist()
    for _ in range(2):
        with pytest.raises(Fault, match="reset-failed-pe"):
            device.run("bypass", **bypass)
    sizes = {
        "ew_data_len": 6,
        "ew_image_pixel": 1 | 3 << 16 | 2 << 32,
        "ew_image_amount_per_row": 16,
    }
    device.run("ew", image0=x, image1=x, result=y, ew_cmd=0, ew_coefficient=0, **sizes)
    device.reset()
    device.run("bypass", **bypass)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda rig: rig.device.submit("pool"), "unknown PE of KdDevice 'pool'"),
        (lambda rig: rig.device.submit("EW", relu=0), "the ew job lacks image_channels, image_h"),
        (lambda rig: rig.submit(imageh=1), "Did you mean 'image_h'"),
        (lambda rig: rig.submit(const0=1.0), "const0 must be an integer, but is 1.0"),
        (
            lambda rig: rig.submit(image=X),
            r"image must be an address or an Image, but is float16\[",
        ),
        (lambda rig: rig.device.allocate(64, "x"), "name must be a string"),
        (lambda rig: rig.device.write(rig.y, [1, 2]), "must be a NumPy array"),
        (lambda rig: rig.device.read(rig.y, "half-float", 1), "dtype must be"),
        (lambda rig: rig.device.input("x", X[None]), r"\[height, width, channels\]"),
        (lambda rig: rig.device.input("x", X.astype(float)), "float16 or float32"),
        (lambda rig: rig.device.write_pixels(rig.y, X[:1]), r"must be float16\[2, 3, 2\]"),
        (lambda rig: rig.device.read_pixels(rig.y.address), "must be an Image"),
        (lambda rig: zynq.KdDevice(column=3), "column must be"),
    ],
)
def test_a_wrong_call_is_explained(call, words):
    with pytest.raises(UsageError, match=words):
        call(Rig())


CONV = filtered("conv", (4, 3, 3), (6, 4, 2, 2), pad_h=1)
BYPASS = case("bypass", {"x": data(1, 3, 2, 5, dtype=np.float32)})
SCALE = case("scale", {"x": data(1, 3, 2, 2), "scale": data(3, dtype=np.float32)})
MOBILE = (CONV, BYPASS, pool((2, 4, 4), 2, mode="avg"), ew_add(3, 2, 2))
DEVICES = {
    "zynq-kd": (
        zynq.KdDevice,
        (CONV, SCALE, filtered("dwconv", (2, 3, 3), (2, 1, 2, 2), groups=2)),
    ),
    "zynq-v1": (zynq.V1Device, MOBILE),
    "zynq-v2": (zynq.V2Device, MOBILE),
}
ONLY_TRACED = {"scale_parameter", "output_bytes", "free_space_bytes"}


def submitted(device, traced, **changes):
    """Run a traced job, and return the address of its result."""
    job = {name: value for name, value in traced["fields"].items() if name not in ONLY_TRACED}
    for name, array in traced["buffers"].items():
        job[name] = array
        if name not in ("image_scale", "filter_scale"):
            job[name] = device.allocate(name, array.nbytes)
            device.write(job[name], array)
            device.flush(job[name])
    result = device.allocate("result", 4096)
    device.run(traced["pe"], **job | changes, result=result)
    return result


@pytest.mark.parametrize("name", DEVICES)
def test_a_traced_job_runs_as_it_is_and_any_wrong_field_gives_at_most_a_fault(name):
    make, examples = DEVICES[name]
    for example in examples:
        trace, device = {}, make()
        y = MODELS[name].keeping(()).run(example, trace)["y"][0].transpose(1, 2, 0)
        [traced] = trace["jobs"]
        image = device.image(submitted(device, traced), *y.shape)
        device.invalidate(image)
        np.testing.assert_array_equal(device.read_pixels(image), y)
        for field in traced["fields"].keys() - ONLY_TRACED:
            for value in (-1, 0, 3, 2**32 - 1, 2**32, 2**64 - 1):
                with suppress(Fault):
                    submitted(make(), traced, **{field: value})
