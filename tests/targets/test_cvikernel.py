"""A user's cvikernel driver on Sophgo's simulator, through the key `chip`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import need

from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.user_target import UserTarget
from kfuzz.space.records import checked_case
from kfuzz.targets.native import build

FAULTY = Path(__file__).parent / "faulty"
SDK = FAULTY / "sdk"
OWN = "own = CVI_RT_MemAlloc(runtime, BYTES); uint64_t at = CVI_RT_MemGetPAddr(own);"
SUBMIT, FREE = "CVI_RT_Submit(ctx);", "CVI_RT_MemFree(runtime, own);"

CORRECT = {
    "only queues": "copy(y, x);",
    "submits twice": f"load(A, x); {SUBMIT} pool(B, A); store(y, B); {SUBMIT}",
    "base registers": "CVI_RT_SetBaseReg(runtime, 4, x - 7); CVI_RT_SetBaseReg(runtime, 5, y);"
    "source_register = 4, destination_register = 5; copy(0, 7);",
    "own context": "CVI_RT_Init(&runtime); ctx = CVI_RT_RegisterKernel(runtime, 4096); copy(y, x);"
    f"{SUBMIT} CVI_RT_UnRegisterKernel(ctx); CVI_RT_DeInit(runtime);",
    "loaded command buffer": "source_register = 2, destination_register = 3; copy(0, 0);"
    "commands = ctx->ops->acquire_cmdbuf(ctx, &length);"
    "CVI_RT_LoadCmdbuf(runtime, commands, length, 0, 0, 0, &own); ctx->ops->reset(ctx);"
    f"CVI_RT_RunCmdbuf(runtime, own, x, y); {FREE}",
    "own buffer": f'{OWN} memcpy(CVI_RT_MemGetVAddr(own), kfuzz_input(call, "x"), BYTES);'
    f"copy(y, at); {SUBMIT} {FREE}",
    "buffer kept between calls": "if (!kept) kept = CVI_RT_MemAlloc(runtime, BYTES);"
    "copy(CVI_RT_MemGetPAddr(kept), x); copy(y, CVI_RT_MemGetPAddr(kept));",
    "many buffers": f"for (int i = 0; i < 300; i++) {{ {OWN} copy(at, x); copy(y, at); {SUBMIT}"
    f"{FREE} }}",
    "scratch": "uint64_t at = kfuzz_address_of(call, kfuzz_scratch(call, BYTES));"
    "copy(at, x); copy(y, at);",
    "handles": 'copy(CVI_RT_MemGetPAddr(kfuzz_memory(call, "y")), x);',
    "relies on alignment": "copy(y / 16 * 16, x / 16 * 16);",
    "frees no local memory": "cvk_tl_shape_t lane = {1, 1, 8, 4096};"
    "if (ctx->ops->lmem_alloc_tensor(ctx, lane, CVK_FMT_I8, 1)) copy(y, x);",
    "reads past x and ignores it": "load(C, x + 20); load(D, x - 5000); copy(y, x);",
    "double-buffered": "rows = 1; load(A, x); enable(); pool(B, A); load(C, x + 8); disable();"
    "enable(); store(y, B); pool(D, C); disable(); store(y + 8, D);",
    "both engines read one tensor": "load(A, x); enable(); pool(B, A); store(y, A); disable();",
    "neighbours in parallel": "load(A, x); enable(); pool(B, A); load(A + 16, x); load(B - 16, x);"
    "disable(); store(y, B);",
}

OVERLAP = ("broken-rule", "parallel-overlap")
OWN_BUFFER = "the driver's own buffer"
# Each has its code, the finding's kind and site, and a part of the message.
WRONG = {
    "one byte past": ("copy(y + 1, x);", "overrun", "wrote y", "past the end of y, at byte 32 of"),
    "one byte before": ("copy(y - 1, x);", "overrun", "wrote y", "the start of y, at byte -1 of"),
    "far past": ("copy(y, x); store(y + (1 << 20), B);", "overrun", "wrote y", "byte 1048576 of"),
    "far before": ("copy(y, x); store(y - (1 << 20), B);", "overrun", "wrote y", "byte -1048576"),
    "nowhere": ("copy(y, x); store(y << 4, B);", "overrun", "wrote device memory", "in no buffer"),
    "address 0": ("copy(y, 0);", "overrun", "read device memory", "address 0x0, which is in no"),
    "past a base register": (
        "CVI_RT_SetBaseReg(runtime, 6, y); destination_register = 6; copy(1, x);",
        *("overrun", "wrote y", "at byte 32 of 32"),
    ),
    "past in its own context": (
        f"ctx = CVI_RT_RegisterKernel(runtime, 4096); copy(y + 1, x); {SUBMIT}",
        *("overrun", "wrote y", "tdma_l2g_tensor_copy (driver.c:"),
    ),
    "uses bytes past": (
        "load(C, y - 9); copy(y, x + 1);",
        *("overrun", "read x", "past the end of x, at byte 32 of 32, and the result depends"),
    ),
    "uses bytes far before": ("copy(y, x - 99999);", "overrun", "read x", "at byte -99999 of 32"),
    "stores to x": ("copy(y, x); store(x, B);", "modified-input", "x", "to the input x, at byte 0"),
    "stores half": ("rows = 1; copy(y, x);", "unwritten", "y", "16 of 32 elements"),
    "loads half": (
        "rows = 1; load(A, x); rows = 2; pool(B, A); store(y, B);",
        *("uninitialised", "local memory", "read byte 8 of lane 0 as its input"),
    ),
    "relies on the last call": (
        "if (!kept) load(A, x), kept = ctx; pool(B, A); store(y, B);",
        *("mismatch", "", "wrong when the call is repeated"),
    ),
    "loads during a use": (
        "load(A, x); enable(); pool(B, A); load(A + 15, x); disable(); store(y, B);",
        *(*OVERLAP, "writes byte 15 of lane 0 while tiu_max_pooling (driver.c:"),
    ),
    "uses during a load": ("enable(); copy(y, x);", *OVERLAP, "reads it as its input"),
    "stores during a write": (
        "load(A, x); enable(); pool(B, A); store(y, B);",
        *(*OVERLAP, "writes it as its result"),
    ),
    "writes during a store": (
        "copy(y, x); enable(); store(y, B); load(C, x); pool(B, A);",
        *(*OVERLAP, "reads byte 64 of lane 0"),
    ),
    "enables twice": (
        "load(A, x); enable(); pool(B, A); enable(); store(y, B);",
        *(*OVERLAP, "no parallel_disable"),
    ),
    "past a lane": ("load(32768 - 8, x);", "broken-rule", "local-memory", "byte 32775 of lane 0"),
    "full command buffer": (
        "ctx = CVI_RT_RegisterKernel(runtime, 250); copy(y, x);",
        *("broken-rule", "command-buffer", "250 bytes hold 2 commands"),
    ),
    "past its own buffer": (f"{OWN} copy(at + 1, x);", "overrun", f"wrote {OWN_BUFFER}", "byte 32"),
    "never fills its own buffer": (f"{OWN} copy(y, at);", "uninitialised", "", "never set"),
    "frees too soon": (
        f"{OWN} copy(at, x); copy(y, at); {FREE}",
        *("overrun", f"wrote {OWN_BUFFER}", "after CVI_RT_MemFree"),
    ),
    "host writes past its own buffer": (
        f"{OWN} CVI_RT_MemGetVAddr(own)[BYTES] = 0;",
        *("overrun", f"wrote {OWN_BUFFER}", "the host (driver.c:"),
    ),
    "host reads past x": (
        'rows = ((const int8_t *)kfuzz_input(call, "x"))[BYTES];',
        *("overrun", "read x", "past the end of x"),
    ),
    "host pointer": ("kfuzz_address_of(call, &x);", "error", "kfuzz_address_of", "host's memory"),
    "destroys the context": ("CVI_RT_UnRegisterKernel(ctx);", "error", "context", "its own"),
}
# It also runs a per-channel depthwise, with the fields that follow, and leaves the result unused.
PER_CHANNEL = (
    "copy(y, x); cvk_tl_t a = local(A), b = local(B), w = local(C), q = local(D); b.shape.w = 2;"
    "ctx->ops->lmem_init_tensor(ctx, &w, (cvk_tl_shape_t){1, 2, 1, 2}, CVK_FMT_I8, 1);"
    "q.shape.h = q.shape.w = 1, q.stride = (cvk_tl_shape_t){1, 1, 1, 1}, w.start_address = C;"
    "ctx->ops->tiu_depthwise_convolution(ctx, &(cvk_tiu_depthwise_convolution_param_t){&b, &a, &w,"
    "&q, .stride_h = 1, .stride_w = 1, .dilation_h = 3, %s});"
)
OTHERS = {
    "not dilated": PER_CHANNEL % ".dilation_w = 1, .weight_is_const = 1, .weight_const = {-3, 1}",
    "dilated": PER_CHANNEL % ".dilation_w = 2",
    "unsigned": PER_CHANNEL % ".dilation_w = 1, .weight_is_const = 1, .weight_const = {200, 0}",
    "bf16 min pool": "copy(y, x); cvk_tl_t a = local(A), b = local(C); b.shape.h = 1;"
    "a.fmt = b.fmt = CVK_FMT_BF16, a.stride = (cvk_tl_shape_t){32, 32, 16, 2};"
    "b.stride = (cvk_tl_shape_t){16, 16, 16, 2}; ctx->ops->tiu_min_pooling(ctx,"
    "&(cvk_tiu_max_pooling_param_t){&b, &a, 2, 1, .stride_h = 1, .stride_w = 1});",
    "illegal stride": "pool_stride = 32; copy(y, x);",
    "aborts when run": "load(A, x); pool_stride = 31; rows = 1;"
    "cvk_tl_t a = local(A), b = local(B); ctx->ops->tiu_pt_depthwise_convolution(ctx,"
    "&(cvk_tiu_depthwise_pt_convolution_param_t){&b, &a, &a, .dilation_h = 16, .dilation_w = 1,"
    ".stride_h = 1, .stride_w = 1});",
    "runs out of ids": "for (int i = 0; i < 65530; i++) load(A, x);"
    "for (int i = 0; i < 9; i++) copy(y, x);",
    "too many commands": "for (int i = 0; i < 80000; i++) load(A, x);",
}
WAYS = CORRECT | {name: code for name, (code, *_) in WRONG.items()} | OTHERS


def declared(root, **keys):
    keys = {"kernels": "cv18xx.max_pool", "sources": "driver.c", "chip": "cv181x"} | keys
    user_target = UserTarget("mine", target_entry("mine", keys), root, catalogue.built_in_limits)
    user_target.check()
    return user_target


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """A function that runs one of the WAYS, on a target that is built once for each set of keys."""
    root, targets = tmp_path_factory.mktemp("driver"), {}
    shutil.copy(FAULTY / "cvikernel_driver.c", root / "driver.c")
    cases = (f"case {number}: {{ {code} }} break;" for number, code in enumerate(WAYS.values()))
    (root / "ways.h").write_text(f"#define WAYS {' '.join(cases)}\n")
    kernel = kernel_named("cv18xx.max_pool")

    def run(way, **keys):
        if str(keys) not in targets:
            targets[str(keys)] = declared(root, include=str(SDK), **keys).open(kernel)
        x = np.arange(32, dtype=np.int8).reshape(1, 2, 2, 8)
        x.flat[0] = list(WAYS).index(way)
        case = checked_case(kernel.signature, Case(kernel.name, {}, {"x": x}))
        try:
            np.testing.assert_array_equal(targets[str(keys)].run(case)["y"], x)
        finally:
            targets[str(keys)].reset()

    return run


def fault(driver, way, **keys):
    with pytest.raises(Fault) as raised:
        driver(way, **keys)
    return raised.value


BUILDS = [{"chip": chip} for chip in ("cv183x", "cv182x", "cv181x", "cv180x")]
BUILDS += [{"compiler": "clang", "flags": "-fvisibility=hidden"}, {"sanitize": False}]


@pytest.mark.slow
@pytest.mark.parametrize("keys", BUILDS, ids=lambda keys: "-".join(map(str, keys.values())))
def test_correct_drivers_pass_and_each_mistake_is_named(simulator, driver, keys):
    need(keys.get("compiler", "cc"))
    for way in CORRECT:
        driver(way, **keys)
    for way, (_, kind, site, message) in WRONG.items():
        if way.startswith("host ") and "sanitize" in keys:
            continue
        found = fault(driver, way, **keys)
        assert (way, found.kind, found.site) == (way, kind, site), found.reason
        assert message in found.reason, way


@pytest.mark.slow
def test_an_overlap_names_the_lines_that_queued_both_commands(simulator, driver):
    source = (FAULTY / "cvikernel_driver.c").read_text().splitlines()
    load, pool = (
        next(number for number, line in enumerate(source, 1) if f"ops->{name}" in line)
        for name in ("tdma_g2l", "tiu_max")
    )
    found = fault(driver, "loads during a use", chip="cv181x")
    assert f"tdma_g2l_tensor_copy (driver.c:{load}) writes" in found.reason
    assert f"tiu_max_pooling (driver.c:{pool}) reads" in found.reason
    frames = [line.partition(" at ")[0] for line in found.stack.splitlines()]
    assert frames == ["load", "kfuzz_run", "and the other command:", "pool", "kfuzz_run"]


@pytest.mark.slow
def test_an_illegal_command_is_reported_where_it_was_queued(simulator, driver):
    for chip in ("cv181x", "cv180x"):
        dropped = fault(driver, "illegal stride", chip=chip)
        assert (dropped.kind, dropped.site) == ("dropped", "tiu_max_pooling")
        assert dropped.stack.startswith("pool at driver.c:")
    queueing = fault(driver, "illegal stride", chip="cv182x")
    assert queueing.site == "killed by SIGABRT during tiu_max_pooling in pool"
    assert "the assertion `p->stride_w < 32" in queueing.reason
    running = fault(driver, "aborts when run", chip="cv181x")
    assert running.site == "killed by SIGABRT during tiu_pt_depthwise_convolution in kfuzz_run"
    assert "the assertion `" in running.reason


@pytest.mark.slow
def test_one_submit_may_use_up_the_command_ids_but_not_the_buffer(simulator, driver):
    driver("runs out of ids", chip="cv181x")
    with pytest.raises(Refusal, match=r"no room for over \d+ commands in one submit"):
        driver("too many commands", chip="cv181x")


@pytest.mark.slow
def test_a_command_that_the_vendors_code_gets_wrong_is_recognised(simulator, driver):
    for way, defect in (("dilated", "dilation-ignored"), ("unsigned", "constant-signed")):
        with pytest.raises(Refusal, match=f"per-channel-{defect}"):
            driver(way, chip="cv181x")
        driver(way, chip="cv183x")
    driver("not dilated", chip="cv181x")
    assert fault(driver, "bf16 min pool", chip="cv182x").site == "min-pool-bf16-as-bytes"
    driver("bf16 min pool", chip="cv181x")


def test_a_driver_is_not_excused_for_an_output_that_its_own_bug_could_give(tmp_path):
    kernel = kernel_named("cv18xx.depthwise_per_channel")
    model = declared(tmp_path, kernels=kernel.name).open(kernel).modelled_by
    assert "max-pool-floor" in model.defects
    assert not any(name.startswith(("per-channel", "illegal")) for name in model.defects.present)


def test_the_chip_gives_its_limits_and_memory_unless_the_target_has_its_own(tmp_path):
    def limits(kernel="cv18xx.max_pool", **keys):
        return declared(tmp_path, kernels=kernel, **keys).open(kernel_named(kernel)).limits(kernel)

    implied = limits(chip="CV180X")
    assert implied.facts["lanes"] == "2" and implied.memory == 2 * 32768
    assert "stride_h <= 31" in [rule.condition for rule in implied.rules]
    assert "local-memory" not in [rule.name for rule in implied.rules]
    assert not any(rule.enforced for rule in implied.rules)
    own = limits(limits="cv183x", memory=4096)
    assert any(rule.enforced for rule in own.rules)
    assert own.facts["lanes"] == "32" and own.memory == 4096
    per_kernel = {"cv18xx.max_pool": {"supports": "lane_bytes <= 32768"}}
    assert "lane_bytes <= 32768" in [rule.condition for rule in limits(per_kernel=per_kernel).rules]
    assert "lanes" not in limits("nn.cumsum").facts


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"chip": "cv1812h"}, "targets.mine.chip: unknown chip 'cv1812h'. Did you mean"),
        ({"chip": ""}, "targets.mine.chip: unknown chip"),
        ({"bare_metal": True}, "leave out bare_metal"),
        ({"sources": [], "command": "./runner"}, "targets.mine.chip: needs sources"),
        ({"sources": [], "python": "a:b"}, "targets.mine.chip: is for C targets"),
    ],
)
def test_a_wrong_chip_key_is_named(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        declared(tmp_path, **keys)


def test_a_missing_simulator_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KFUZZ_CACHE", str(tmp_path))
    (tmp_path / "driver.c").touch()
    with pytest.raises(UsageError, match=r"kfuzz setup sophgo|only on x86-64 Linux"):
        build.program(declared(tmp_path).build_settings)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cv18xx.max_pool", "--chip", "cv1800"], "unknown chip"),
        (["cv18xx.min_pool", "--chip", "sophgo-cv183x"], "cv183x does not run cv18xx.min_pool"),
        (["nn.add", "--chip", "cv181x", "--language", "python"], "only to C and C++"),
        (["--chip", "cv181x", "--sim", "verilator"], "leave out --board and --sim"),
        (["--chip", "cv181x", "cv18xx.*_pool"], "--chip takes one kernel"),
    ],
)
def test_init_refuses_options_that_do_not_fit_a_chip(folder, words, message):
    assert message in folder.kfuzz("init", *words, status=2).stderr
    assert not any(folder.path.iterdir())


def start(folder, *words):
    folder.kfuzz("init", *words)
    shutil.copytree(SDK, folder.path / "cvikernel" / "include")


def edit(folder, name, old, new):
    text = (folder.path / name).read_text()
    assert old in text
    folder.write(name, text.replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_missing_header_says_where_to_get_it(simulator, folder, monkeypatch, compiler):
    need(compiler)
    monkeypatch.setenv("CC", compiler)
    folder.kfuzz("init", "cv18xx.max_pool", "--chip", "cv181x")
    error = folder.kfuzz("build", status=2).stderr
    assert "\ncvikernel/cvikernel.h is a header of Sophgo's" in error
    assert "github.com/sophgo/cvikernel" in error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "chip", "language"),
    [
        ("cv18xx.conv", "cv181x", "c"),
        ("cv18xx.depthwise", "cv182x", "c++"),
        ("cv18xx.avg_pool", "cv180x", "c"),
        ("cv18xx.max_pool", "cv181x", "c"),
    ],
)
def test_a_starter_passes_and_its_lines_are_counted(simulator, folder, kernel, chip, language):
    need("c++")
    start(folder, kernel, "--chip", chip, "--language", language)
    out = folder.kfuzz("run", "--cases", 100, "--seed", 1, "-j", 1, "--out", "run").stdout
    assert folder.summary("run")["cases"] >= 90
    assert "Lines run in mine: " in out
    # The simulator's own defect is not the driver's.
    known = [["max-pool-floor"]] if kernel == "cv18xx.max_pool" else []
    assert [finding["known"] for finding in folder.findings("run")] == known


@pytest.mark.slow
def test_the_guides_overlap_is_found_under_pytest_and_replayed(simulator, folder):
    start(folder, "--chip", "cv181x")
    correct = (folder.path / "driver.c").read_text()
    edit(folder, "driver.c", "  load(ctx, &x", "ctx->ops->parallel_enable(ctx); load(ctx, &x")
    done = folder.pytest("-n", 2, "--kfuzz-cases", 20, "--kfuzz-out", "run", status=1)
    assert "breaks the rule parallel-overlap" in done.stdout
    (finding,) = folder.findings("run")
    assert (finding["kind"], finding["site"]) == OVERLAP
    folder.kfuzz("replay", "run", status=1)
    folder.write("driver.c", correct)
    assert "FIXED" in folder.kfuzz("replay", "run").stdout


@pytest.mark.slow
def test_a_starter_without_a_stand_in_builds_and_refuses(simulator, folder):
    start(folder, "nn.conv2d", "--chip", "cv181x")
    done = folder.kfuzz("run", "--cases", 5, "-j", 1, status=2)
    assert "does not call a driver yet" in done.stdout + done.stderr
