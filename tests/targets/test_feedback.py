"""What kfuzz sees of a C target's own code: its special paths, and the lines that ran."""

import re
import subprocess

import pytest
from helpers import need

pytestmark = pytest.mark.slow
RUN = ("run", "--seed", 1, "--cases")
RARE = "channels == 24 && kernel_w == 7 && out_w % 8 == 5 && stride_h == 3"
FAULT = f"""
  if ({RARE})
    y[-1] = 12345;
"""
UNUSED = "int never_called(int n) {\n  return n > 3 ? n : 0;\n}\n"


def project(folder, ending=FAULT, keys=""):
    folder.kfuzz("init", "nn.max_pool2d")
    adapter, settings = ((folder.path / name).read_text() for name in ("adapter.c", "kfuzz.toml"))
    folder.write(
        "adapter.c", adapter.replace("  return KFUZZ_OK;", f"{ending}  return KFUZZ_OK;") + UNUSED
    )
    folder.write("kfuzz.toml", settings + keys)


def line_of(folder, text):
    lines = (folder.path / "adapter.c").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_fault_behind_four_conditions_is_found(folder, compiler):
    need(compiler)
    project(folder, keys=f'compiler = "{compiler}"\n')
    folder.kfuzz(*RUN, 300, "-j1", "--out", "out", status=1)
    (finding,) = folder.findings("out")
    assert (finding["facts"]["channels"], finding["facts"]["kernel_w"]) == (24, 7)
    (source,) = folder.summary("out")["code"]["mine"]["files"].values()
    assert source["lines"][str(line_of(folder, "12345"))]


def test_without_feedback_it_is_not(folder):
    project(folder, keys="feedback = false\n")
    done = folder.kfuzz(*RUN, 300, "-j1", "--out", "out")
    assert "Lines run" not in done.stdout
    assert "explored" not in folder.summary("out")["sources"]


def test_a_switch_and_a_flag_are_seen_through(folder):
    ending = """
  const int is_wide = width == 57, is_tall = height == 11;
  switch (kernel_h * kernel_w) {
    case 35: if (is_wide && is_tall) y[-1] = 12345; break;
    case 77: break;
  }
"""
    project(folder, ending)
    folder.kfuzz(*RUN, 500, "-j1", "--out", "out", status=1)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_what_never_ran_is_listed(folder, compiler):
    need(compiler, "lcov")
    project(folder, "  if (stride_w < 0)\n    y[-1] = 12345;\n", f'compiler = "{compiler}"\n')
    done = folder.kfuzz(*RUN, 100, "-j1", "--out", "out")
    run, total = map(int, re.search(r"Lines run in mine: (\d+) of (\d+)", done.stdout).groups())
    assert total - run == 3
    listed = folder.kfuzz("coverage", "out").stdout
    assert f"never ran: never_called (line {line_of(folder, 'never_called')})" in listed
    assert f"Other lines that never ran: {line_of(folder, '12345')}\n" in listed
    assert "never_called" in (folder.path / "out/report.html").read_text()
    folder.kfuzz("coverage", "out", "--out", "lines.info")
    summary = subprocess.run(
        ["lcov", "--summary", folder.path / "lines.info"], capture_output=True, text=True
    )
    assert f"({run} of {total} lines)" in summary.stdout + summary.stderr


def test_workers_and_shards_change_nothing(folder):
    project(folder)
    folder.kfuzz(*RUN, 400, "-j1", "--out", "one", status=1)
    folder.kfuzz(*RUN, 400, "-j2", "--out", "two", status=1)
    for shard in (1, 2, 3):
        folder.kfuzz(*RUN, 400, "-j1", "--shard", f"{shard}/3", "--out", f"s{shard}", status=None)
    folder.kfuzz("report", "s1", "s2", "s3", "--out", "merged", status=1)
    results = [
        [folder.summary(run)[key] for key in ("tallies", "code", "new", "unmerged")]
        for run in ("one", "two", "merged")
    ]
    assert results[0] == results[1] == results[2]


def test_the_next_run_starts_from_what_the_corpus_learned(folder):
    project(folder, f"  if ({RARE})\n    y[-1] *= 1;\n")
    folder.kfuzz(*RUN, 300, "-j1", "--corpus", "corpus", "--out", "first")
    folder.kfuzz("run", "--seed", 2, "--cases", 40, "-j1", "--corpus", "corpus", "--out", "next")
    summary = folder.summary("next")
    assert summary["sources"]["corpus"]
    assert summary["code"]["mine"]["files"]["adapter.c"]["lines"][str(line_of(folder, "*= 1"))]
    (learned,) = (folder.path / "corpus/learned").iterdir()
    learned.write_text('{"traced": 1, "points": [{"width": "wide"}, {"no_such_knob": 1}]}')
    folder.kfuzz(*RUN, 10, "-j1", "--corpus", "corpus", "--out", "after")


def test_code_that_builds_only_with_optimisation_is_traced(folder):
    project(folder, "  y[-1] *= one();\n")
    folder.write(
        "adapter.c",
        "inline int one(void) { return 1; }\n" + (folder.path / "adapter.c").read_text(),
    )
    assert re.search(r"Lines run in mine: \d", folder.kfuzz(*RUN, 20, "--out", "out").stdout)


def test_code_that_cannot_be_traced_is_still_tested(folder):
    project(folder, "#ifndef __SANITIZE_ADDRESS__\n#error only so\n#endif\n", 'compiler = "gcc"\n')
    assert "Lines run in mine: not measured" in folder.kfuzz(*RUN, 20, "--out", "out").stdout


def test_pytest_counts_the_lines_too(folder):
    project(folder, "")
    folder.pytest("-n2", "--kfuzz-cases=200", "--kfuzz-out=out")
    assert folder.summary("out")["code"]["mine"]["files"]["adapter.c"]["lines"]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_code_of_a_missing_template_is_not_passed_over(folder, compiler):
    need(compiler)
    project(folder, "", f'compiler = "{compiler}"\n')
    generated = '#line 9 "gone.in"\nint made(void) { return 1; }\n'
    folder.write("adapter.c", (folder.path / "adapter.c").read_text() + generated)
    assert "not counting gone.in" in folder.kfuzz(*RUN, 20, "--out", "out").stdout


def test_a_crash_of_the_tracing_build_alone_loses_no_earlier_line(folder):
    ending = """
  static int calls;
  if (++calls == 1) y[-1] *= 1;
#ifndef __SANITIZE_ADDRESS__
  if (calls == 3) __builtin_trap();
#endif
"""
    project(folder, ending, 'compiler = "gcc"\n')
    folder.kfuzz(*RUN, 3, "--out", "out")
    assert folder.summary("out")["code"]["mine"]["files"]["adapter.c"]["lines"][
        str(line_of(folder, "*= 1"))
    ]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("flags", "link"), [([], "libone.a"), (["-fsanitize=address,undefined"], "-L. -lone")]
)
def test_a_prebuilt_library_is_named_as_not_measured(folder, compiler, flags, link):
    need(compiler, "ar")
    keys = f'compiler = "{compiler}"\nlink = "{link}"\n'
    project(folder, "  int one(const int *), n = 1;\n  y[-1] *= one(&n);\n", keys)
    folder.write("one.c", "int one(const int *n) { return *n * *n; }")
    for command in ([compiler, "-c", "one.c", *flags], ["ar", "rc", "libone.a", "one.o"]):
        subprocess.run(command, cwd=folder.path, check=True)
    printed = " ".join(folder.kfuzz(*RUN, 20, "--out", "out").stdout.split())
    assert "%) of its sources alone. Prebuilt code was not measured: libone.a." in printed
    assert "was not measured: libone.a" in (folder.path / "out/report.html").read_text()


def test_a_linkers_errors_stay_out_of_the_verdict(folder):
    ending = "#ifndef __SANITIZE_ADDRESS__\n  void missing(void);\n  missing();\n#endif\n"
    project(folder, ending, 'compiler = "gcc"\n')
    printed = folder.kfuzz(*RUN, 20, "--out", "out").stdout
    assert "Lines run in mine: not measured" in printed
    assert "undefined reference" not in printed


OVERLOADS = """
int scale(int a, int b) { return a * b; }
int scale(int a, float b) { return a * b; }
extern "C" int one() { return scale(1, 1); }
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_lcov_tells_overloads_apart(folder, compiler):
    need(compiler, "lcov", "c++")
    project(folder, "  int one(void);\n  y[-1] *= one();\n", f'compiler = "{compiler}"\n')
    folder.write("scale.cc", OVERLOADS)
    settings = (folder.path / "kfuzz.toml").read_text()
    folder.write("kfuzz.toml", settings.replace('"adapter.c"', '"adapter.c", "scale.cc"'))
    folder.kfuzz(*RUN, 20, "--out", "out")
    assert "never ran: scale(int, float)" in folder.kfuzz("coverage", "out").stdout
    folder.kfuzz("coverage", "out", "--out", "lines.info")
    command = ["lcov", "--extract", "lines.info", "*scale.cc", "--output-file", "scale.info"]
    done = subprocess.run(command, cwd=folder.path, capture_output=True, text=True)
    assert "(2 of 3 functions)" in done.stdout + done.stderr
