"""What the build of a target with the key `chip` adds, to run a driver on Sophgo's simulator."""

import re

from kfuzz.targets import sophgo_setup

RUNTIME_NAMES = tuple(
    f"cv18xx_{part}" for part in ("simulator", "queue", "commands", "defects", "local", "global")
)
# The runtime allocates device memory at multiples of this, so a driver may rely on it.
ALIGNMENT = 16

_MISSING_HEADER = re.compile(
    r"""['"]?((?:[\w/]*/)?(?:cvi|cvk_|bmkernel|bmruntime|bm_kernel)[\w/]*\.h)"""
    r"(?:: No such file|' file not found)"
)


def link_flags() -> list[str]:
    """Return the options that link the simulator. Raises UsageError if it is not installed."""
    folder = sophgo_setup.locate()
    # The runner finds some functions only by name, so the linker must keep every library.
    libraries = ["-Wl,--no-as-needed", *(str(folder / name) for name in sophgo_setup.SHA256)]
    # Unlike a RUNPATH, an RPATH outranks the LD_LIBRARY_PATH that Sophgo's SDK sets, in which
    # other builds of these libraries may lie. -Xlinker keeps a comma in the path.
    search = ["-Wl,--disable-new-dtags", "-Xlinker", "-rpath", "-Xlinker", str(folder)]
    return [*libraries, *search, "-ldl"]


def header_advice(printed: str) -> str:
    """Return where to get a header of Sophgo's that the compiler did not find, if there is one."""
    if not (missing := _MISSING_HEADER.search(printed)):
        return ""
    return (
        f"\n{missing[1]} is a header of Sophgo's, which kfuzz does not include. Add your TPU SDK's "
        "folder of headers to the target's key include. Without an SDK, clone "
        "github.com/sophgo/cvikernel and github.com/sophgo/cviruntime beside kfuzz.toml, and set "
        'include = ["cvikernel/include", "cviruntime/include"]'
    )
