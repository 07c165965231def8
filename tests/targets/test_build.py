"""A C target is rebuilt when anything that goes into it changes, and has an identity."""

import dataclasses
import shutil
import subprocess
import sys

import pytest
from helpers import need

from kfuzz.core.errors import UsageError
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.user_target import UserTarget
from kfuzz.targets.native.build import BuildSettings, program

pytestmark = pytest.mark.slow

# With a main of its own, the program's exit status shows which code was built.
MAIN = """
#include "kfuzz.h"
kfuzz_status kfuzz_run(kfuzz_call *call) {{ return KFUZZ_OK; }}
const char *place = __FILE__, *when = __TIME__;
{}
int main(void) {{ return VALUE; }}
"""


@pytest.fixture(params=["gcc", "clang"])
def compiler(request):
    need(request.param)
    return request.param


def write(root, name, text):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)


def project(root, compiler, head="", **keys):
    write(root, "main.c", MAIN.format(head))
    keys = {"sources": ("main.c",), "sanitize": (), "bare_metal": True} | keys
    return BuildSettings("mine", root, compiler=(compiler,), **keys)


def check_rebuilt(settings, edit):
    """The program returns 1 before the edit, and 2 after it. True if its digest changed too."""
    before = program(settings)
    assert subprocess.run([before.path]).returncode == 1
    edit()
    after = program(settings)
    assert subprocess.run([after.path]).returncode == 2
    return before.digest != after.digest


def test_a_new_header_that_shadows_another(tmp_path, compiler):
    settings = project(tmp_path, compiler, "#include <conf.h>", include=("board", "generic"))
    write(tmp_path, "generic/conf.h", "#define VALUE 1")
    assert check_rebuilt(settings, lambda: write(tmp_path, "board/conf.h", "#define VALUE 2"))


@pytest.mark.parametrize(
    ("head", "before", "after"),
    [
        ("", "-DVALUE=1", "-DVALUE=2"),
        # An option that the preprocessor's output does not show.
        ("enum e { A };\n#define VALUE (sizeof(enum e) > 1) + 1", "-fshort-enums", "-g"),
    ],
)
def test_an_edited_file_of_flags(tmp_path, compiler, head, before, after):
    settings = project(tmp_path, compiler, head, flags=("@flags.txt",))
    write(tmp_path, "flags.txt", before)
    assert check_rebuilt(settings, lambda: write(tmp_path, "flags.txt", after))


def test_a_changed_environment(tmp_path, compiler, monkeypatch):
    settings = project(tmp_path, compiler, "#include <conf.h>")
    write(tmp_path, "one/conf.h", "#define VALUE 1")
    write(tmp_path, "two/conf.h", "#define VALUE 2")
    monkeypatch.setenv("CPATH", "one")
    assert check_rebuilt(settings, lambda: monkeypatch.setenv("CPATH", "two"))


def test_a_changed_compiler_of_the_same_version(tmp_path):
    def install(option):
        write(tmp_path, "mycc", f'#!/bin/sh\nexec cc {option} "$@"')
        (tmp_path / "mycc").chmod(0o755)

    install("-fshort-enums")
    settings = project(tmp_path, "./mycc", "enum e { A };\n#define VALUE (sizeof(enum e) > 1) + 1")
    check_rebuilt(settings, lambda: install(""))


def test_a_changed_library(tmp_path, compiler):
    root, vendor = tmp_path / "project", tmp_path / "vendor"

    def install(value):
        write(vendor, "lib.c", f"int value = {value};")
        subprocess.run("cc -c lib.c && ar rcs libv.a lib.o", shell=True, cwd=vendor, check=True)

    install(1)
    head = "extern int value;\n#define VALUE value"
    settings = project(root, compiler, head, link=(f"-L{vendor}", "-lv"))
    assert check_rebuilt(settings, lambda: install(2))


def test_a_changed_linker_script(tmp_path, compiler):
    head = "int one = 1, two = 2;\nextern int value;\n#define VALUE value"
    settings = project(tmp_path, compiler, head, link=("outer.ld",))
    write(tmp_path, "outer.ld", "INCLUDE inner.ld")
    write(tmp_path, "inner.ld", "value = one;")
    assert check_rebuilt(settings, lambda: write(tmp_path, "inner.ld", "value = two;"))


def test_a_changed_file_that_the_assembler_includes(tmp_path, compiler):
    head = r"""__asm__(".data\nvalue: .incbin \"table.bin\"\n.text");"""
    settings = project(tmp_path, compiler, f"{head}\nextern char value;\n#define VALUE value")
    write(tmp_path, "table.bin", "\1")
    assert check_rebuilt(settings, lambda: write(tmp_path, "table.bin", "\2"))


def test_nothing_is_compiled_twice(tmp_path, compiler):
    settings = project(tmp_path, compiler, flags=("@flags.txt",))
    write(tmp_path, "flags.txt", "-DVALUE=1 -Iinclude")

    def build():
        program(settings)
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob(".kfuzz/*.o")}

    first = build()
    assert len(first) == 3
    assert build() == first


def test_a_users_macros_override_the_runtimes_defaults(tmp_path):
    write(tmp_path, "check.h", "#if KFUZZ_STACK_POISON != 64\n#error overridden\n#endif\n")
    write(tmp_path, "a.c", MAIN.format("").partition("int main")[0])
    keys = {"defines": ("KFUZZ_STACK_POISON=64",), "flags": ("-include", "check.h")}
    assert program(BuildSettings("mine", tmp_path, ("a.c",), **keys)).path.exists()


def test_memory_sanitizer_is_refused(tmp_path):
    settings = project(tmp_path, "clang")
    for keys in ({"sanitize": ("memory",)}, {"flags": ("-fsanitize=undefined,memory",)}):
        with pytest.raises(UsageError, match="cannot use MemorySanitizer"):
            program(dataclasses.replace(settings, **keys))


def test_a_compiler_without_room_for_its_temporary_files_is_an_error(folder):
    # A limit on the size of files fails a write as a full folder does, and needs no mount.
    write(folder.path, "cramped", '#!/bin/sh\nulimit -f 1\nexec cc "$@"')
    (folder.path / "cramped").chmod(0o755)
    folder.kfuzz("init", "nn.max_pool2d")
    with (folder.path / "kfuzz.toml").open("a") as file:
        file.write('\ncompiler = "./cramped"\n')
    assert "cannot build" in folder.kfuzz("run", "--cases", 5, status=2).stderr
    write(folder.path, "cramped", '#!/bin/sh\nexec cc "$@"')
    folder.kfuzz("run", "--cases", 5)


def identity(root, **keys):
    entry = target_entry("mine", {"kernels": "nn.max_pool2d", **keys})
    target = UserTarget("mine", entry, root, catalogue.built_in_limits)
    return target.open(kernel_named("nn.max_pool2d")).identity()


def test_two_checkouts_have_one_identity(tmp_path, compiler):
    first, second = tmp_path / "first", tmp_path / "else where" / "second"
    write(first, "a.c", MAIN.format("#include <conf.h>").partition("int main")[0])
    write(first, "include/conf.h", "const char *header = __FILE__;")
    shutil.copytree(first, second)

    def of(root):
        keys = {"include": [str(root / "include")], "link": ["-Wl,-Map=out.map"]}
        return identity(root, sources="a.c", compiler=compiler, **keys)

    original = of(first)
    assert list(original) == ["code"]
    assert of(second) == original
    write(second, "include/conf.h", "int other;")
    assert of(second) != original


def test_a_command_has_no_identity(tmp_path):
    assert identity(tmp_path, command="./runner") == {}


def test_a_long_lived_caller_gets_the_edited_code(folder):
    folder.kfuzz("init", "nn.max_pool2d")
    script = """
import pathlib, kfuzz, numpy, pytest, tomllib
(name,) = tomllib.loads(pathlib.Path("kfuzz.toml").read_text())["targets"]
case = kfuzz.Case("nn.max_pool2d", {}, {"x": numpy.ones((1, 1, 1, 1), "float32")})
assert kfuzz.evaluate(case, name)["y"].item() == 1
(source,) = pathlib.Path().glob("*.c")
source.write_text('#include "kfuzz.h"\\nkfuzz_status kfuzz_run(kfuzz_call *c) { return 1; }')
with pytest.raises(kfuzz.Refusal):
    kfuzz.evaluate(case, name)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=folder.path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
