"""C targets under gcc's and clang's sanitizers, with the options that users give them."""

import signal
import struct

import numpy as np
import pytest
from helpers import need

from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, UsageError
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.user_target import UserTarget
from kfuzz.space.records import checked_case
from kfuzz.targets.native.link import Link

pytestmark = pytest.mark.slow

# A max pool of one element, whose value chooses a fault.
ADAPTER = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "kfuzz.h"
#define APART __attribute__((noinline)) static
static volatile int sink, two = 2, large = 2147483647;
static int *volatile wild = (int *)4096;
APART void first_crash(void) { sink = *wild; }
APART void second_crash(void) { *wild = 1; }
APART void aborts(void) { abort(); }
APART void overflows(void) { sink = large + two; }
APART void copies(const void *x) { static char to[8]; memcpy(to, x, two); sink = to[1]; }
APART void prints(void) { char *s = strdup("a"); free(s); printf("%s %d", s, 1); }
APART void measures(void) { char *s = strdup("a"); free(s); sink = strlen(s); }
APART int recurses(volatile int *p) { volatile int a = *p; return two ? recurses(&a) + a : 0; }
APART void hangs(void) { while (two) continue; }
APART void *races(void *_) { for (int i = 0; i < 100000; i++) sink++; return _; }
kfuzz_status kfuzz_run(kfuzz_call *call) {
  const int8_t *x = kfuzz_input(call, "x");
  int8_t *y = kfuzz_output(call, "y");
  *y = *x;
  switch (*x) {
  case 1: first_crash(); break;
  case 2: second_crash(); break;
  case 3: aborts(); break;
  case 4: overflows(); break;
  case 5: copies(x); break;
  case 6: prints(); break;
  case 7: measures(); break;
  case 8: sink = recurses(&sink); break;
  case 9: hangs(); break;
  case 10: { volatile int8_t *p = malloc(1); *y = *p; free((void *)p); break; }
  case 11: *y = getenv("ASAN_OPTIONS") && strstr(getenv("ASAN_OPTIONS"), "redzone=512"); break;
  case 12: sink = *(const int *)x; break;
  case 13: { pthread_t t; pthread_create(&t, 0, races, 0); races(0); pthread_join(t, 0); break; }
  }
  return KFUZZ_OK;
}
"""


@pytest.fixture(params=["gcc", "clang"])
def compiler(request):
    need(request.param)
    return request.param


def opened(root, **keys):
    (root / "adapter.c").write_text(ADAPTER)
    entry = target_entry("mine", {"kernels": "nn.max_pool2d", "sources": "adapter.c", **keys})
    user_target = UserTarget("mine", entry, root, catalogue.built_in_limits)
    return user_target.open(kernel_named("nn.max_pool2d"))


def run(target, value):
    case = Case("nn.max_pool2d", {}, {"x": np.full((1, 1, 1, 1), value, np.int8)})
    try:
        return target.run(checked_case(target.kernel.signature, case))["y"].item()
    finally:
        target.reset()


def fault(target, value):
    with pytest.raises(Fault) as raised:
        run(target, value)
    return raised.value


SITES = {
    1: "killed by SIGSEGV in first_crash",
    2: "killed by SIGSEGV in second_crash",
    3: "killed by SIGABRT in aborts",
    4: "signed integer in overflows",
    5: "read x",
    6: "heap-use-after-free in prints",
    7: "heap-use-after-free in measures",
    8: "killed by SIGSEGV in recurses",
}


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"flags": "-fvisibility=hidden"},
        {"sanitize": "address,undefined"},
        {"sanitize": False, "flags": "-fsanitize=address,undefined"},
    ],
    ids=["plain", "hidden", "commas", "by-flags"],
)
def test_each_crash_is_placed_in_the_users_code(tmp_path, compiler, keys):
    target = opened(tmp_path, compiler=compiler, **keys)
    faults = {value: fault(target, value) for value in SITES}
    assert {value: each.site for value, each in faults.items()} == SITES
    assert faults[5].stack.startswith("copies at adapter.c:")
    assert "read past the end of x, at byte 1 of 1" in fault(target, 12).reason
    assert fault(target, 10).kind == "uninitialised"


def test_a_users_options_are_kept_but_cannot_hide_a_report(tmp_path, compiler, monkeypatch):
    hiding = "halt_on_error=0 abort_on_error=0 exitcode=0 log_path=log handle_segv=2"
    monkeypatch.setenv("ASAN_OPTIONS", f"redzone=512 {hiding}")
    monkeypatch.setenv("UBSAN_OPTIONS", hiding)
    target = opened(tmp_path, compiler=compiler)
    assert run(target, 11) == 1
    assert {value: fault(target, value).site for value in SITES} == SITES


def test_suppressions_hold(tmp_path, compiler, monkeypatch):
    (tmp_path / "asan.txt").write_text("interceptor_name:strlen\n")
    (tmp_path / "ubsan.txt").write_text("signed-integer-overflow:adapter.c\n")
    monkeypatch.setenv("ASAN_OPTIONS", "suppressions=asan.txt")
    monkeypatch.setenv("UBSAN_OPTIONS", "suppressions=ubsan.txt")
    target = opened(tmp_path, compiler=compiler)
    assert (run(target, 4), run(target, 7)) == (4, 7)
    assert fault(target, 6).site == SITES[6]


def test_a_data_race_is_a_fault(tmp_path, compiler):
    target = opened(tmp_path, compiler=compiler, sanitize="thread", link="-pthread")
    try:
        run(target, 0)
    except UsageError as error:
        if "cannot start" not in str(error):
            raise
        pytest.skip(f"ThreadSanitizer cannot run under this kernel: {error}")
    assert fault(target, 13).site.startswith("data race in ")


def test_a_sanitized_program_is_not_position_independent(tmp_path, compiler):
    """So the kernel cannot load it where AddressSanitizer keeps its heap."""
    header = opened(tmp_path, compiler=compiler).program().path.read_bytes()
    et_exec = 2
    assert struct.unpack_from("<H", header, 16) == (et_exec,)


def test_a_runner_that_dies_at_start_at_random_is_started_again(tmp_path):
    three_deaths = 'echo >> starts; [ $(wc -l < starts) -gt 3 ] || kill -SEGV $$; exec "$0"'
    assert run(opened(tmp_path, command=["sh", "-c", three_deaths, "{program}"]), 0) == 0
    with pytest.raises(UsageError, match="cannot start: killed by SIGSEGV"):
        run(opened(tmp_path, command=["sh", "-c", "kill -SEGV $$", "{program}"]), 0)


def test_a_hang_names_the_limit_and_how_to_raise_it(tmp_path, compiler):
    hang = fault(opened(tmp_path, compiler=compiler, timeout=0.1), 9)
    assert "no result after 1.5 s" in hang.reason  # a first call has time to warm up
    assert "give it a timeout above" in hang.reason


def test_an_ending_by_a_signal_without_a_name(tmp_path):
    number = signal.SIGRTMIN + 1
    link = Link(["sh", "-c", f"kill -{number} $$"], tmp_path, {})
    try:
        assert link.ending(60) == f"killed by signal {number}"
    finally:
        link.close()


TWO_OUTPUTS = """
import kfuzz
kfuzz.add_kernel(
    "my.split",
    lambda x: {"low": x & 15, "high": x >> 4},
    inputs={"x": ("uint8", ("length",))},
    knobs={"length": range(1, 9)},
)
"""
SPLIT = """
#include "kfuzz.h"
kfuzz_status kfuzz_run(kfuzz_call *call) {
  const uint8_t *x = kfuzz_input(call, "x");
  uint8_t *low = kfuzz_output(call, "low"), *high = kfuzz_output(call, "high");
  int length = kfuzz_int(call, "length");
  if ((uintptr_t)low % 16 || (uintptr_t)high % 16) return KFUZZ_ERROR;
  for (int i = 0; i < length; i++) low[i] = x[i] & 15, high[i] = x[i] >> 4;
  (void)((volatile uint8_t *)high)[length];
  return KFUZZ_OK;
}
"""


@pytest.mark.parametrize(
    ("keys", "status", "words"),
    [
        ("align = 16\noverread = 1", 0, ""),
        ("align = { low = 16, high = 16 }\noverread = { high = 1 }", 0, ""),
        ("align = { low = 16 }\noverread = 1", 1, ""),
        ("align = { hihg = 16 }", 2, "unknown buffer 'hihg'. Did you mean 'high'?"),
    ],
)
def test_align_and_overread_reach_every_output(folder, keys, status, words):
    folder.write("split.py", TWO_OUTPUTS)
    folder.write("split.c", SPLIT)
    head = 'plugins = "split.py"\n[targets.mine]\nkernels = "my.split"\nsources = "split.c"'
    folder.write("kfuzz.toml", f"{head}\n{keys}\n")
    assert words in folder.kfuzz("run", "--cases", 10, status=status).stderr
