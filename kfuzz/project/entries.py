"""The tables of kfuzz.toml as structs, with one struct for each kind of target.

The reader in config.py and the JSON Schema in schema.py both take their keys from here.
"""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta

from kfuzz.core.buffers import LAYOUTS, WEIGHT_LAYOUTS
from kfuzz.core.size_limits import MAX_GENERATED_WORK
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.targets.rtl.settings import RtlSettings

Strings = tuple[str, ...]
Text = Annotated[str, Meta(pattern=r"\S")]
Size = Annotated[int, Meta(ge=1, le=2**20)]
Bytes = Annotated[int, Meta(ge=0, le=4096)]


def _help(text: str, choices: Iterable[str] = ()) -> Meta:
    """Return what an editor shows for a key.

    `choices` go only into the schema. A `Literal` would make the reader reject other letter cases.
    """
    return Meta(description=text, extra_json_schema={"enum": list(choices)} if choices else None)


Views = Annotated[Strings, _help("The views of memory that the target accepts, such as strided.")]
Layout = Annotated[str, _help("The order of an image's axes.", LAYOUTS)]
Weights = Annotated[str | None, _help("The order of a weight tensor's axes.", WEIGHT_LAYOUTS)]
KernelPattern = Annotated[str, _help("A kernel's name, or a pattern such as nn.*.")]
OnlyTarget = Annotated[str | None, _help("The target that this applies to. Default: every one.")]


class TargetEntry(msgspec.Struct, kw_only=True):
    """The keys that every kind of target has."""

    language: ClassVar[str] = ""

    kernels: Annotated[Strings, _help("The kernels that it implements: names or patterns.")]
    # Only a built-in preset remains here. The user's own are merged in as the file is read.
    preset: Annotated[str | None, _help("A library's convention, or a [presets] table.")] = None
    supports: Annotated[Strings, _help("Conditions that every generated case meets.")] = ()
    enforces: Annotated[Strings, _help("Like supports, and it must refuse other cases.")] = ()
    extras: Annotated[Strings, _help("The optional features of its kernels that it has.")] = ()
    per_kernel: Annotated[dict[str, Any], _help("Keys for the kernels that a name matches.")] = {}
    limits: Annotated[str | None, _help("A built-in target whose limits it shares.")] = None
    tiles: Annotated[dict[str, tuple[Size, ...] | Size], _help("Its tile sizes, by fact.")] = {}
    memory: Annotated[
        Annotated[int, Meta(ge=16, le=2**28)] | None,
        _help("The bytes of tensors that it holds at once. Larger cases must be tiled."),
    ] = None
    work_budget: Annotated[
        Annotated[int, Meta(ge=1, le=MAX_GENERATED_WORK)] | None,
        _help("The max multiply-adds of a generated case."),
    ] = None
    timeout: Annotated[
        Annotated[float, Meta(ge=0.01, le=86_400)] | None,
        _help("The seconds allowed for the smallest case."),
    ] = None
    exclusive: Annotated[
        bool | str, _help("true, or a board's name. Targets with one value run one at a time.")
    ] = False
    allow_untested: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None,
        _help("The largest share of cases that may be refused or uninformative."),
    ] = None
    jit: Annotated[bool, _help("Whether it compiles for each new shape or parameter.")] = False

    # These two are not keys. `settings` holds every key that the struct lacks, because only the
    # kernels can tell a setting from a mistake, and plugins add kernels after the file is read.
    settings: dict[str, Any] = {}
    from_preset: Strings = ()  # settings that may be meant for another target's kernels


class PythonEntry(TargetEntry, kw_only=True):
    """A target that is a Python function."""

    language: ClassVar[str] = "Python"

    python: Annotated[str | None, _help("module:function or file.py:function.")] = None
    arrays: Annotated[str, _help("The arrays that it takes.", ("numpy", "jax", "torch"))] = "numpy"
    start_method: Annotated[str | None, _help("How its process starts.", ("spawn", "fork"))] = None
    views: Views = ()


class CommandEntry(TargetEntry, kw_only=True):
    """A C target whose runner is already built, and is started by a command."""

    language: ClassVar[str] = "C"

    command: Annotated[Strings, _help("Starts the runner. {program} is the one built here.")] = ()
    views: Views = ()
    layout: Layout = "NCHW"
    weights: Weights = None
    align: Annotated[dict[str, Bytes] | Bytes, _help("The alignment of buffers, in bytes.")] = {}
    overread: Annotated[dict[str, Bytes] | Bytes, _help("Bytes it may read past a buffer.")] = {}


class SourcesEntry(CommandEntry, kw_only=True):
    """A C target that kfuzz builds from its sources."""

    sources: Annotated[Strings, _help("Patterns of C, C++ and assembly files.")] = ()
    include: Annotated[Strings, _help("Folders to search for headers.")] = ()
    defines: Annotated[Strings, _help("Macros, each as NAME or NAME=VALUE.")] = ()
    compiler: Annotated[Strings, _help("The C compiler. Default: $CC, or else cc.")] = ()
    cxx: Annotated[Strings, _help("The C++ compiler. Default: that of the same toolchain.")] = ()
    flags: Annotated[Strings, _help("Options for compiling and linking.")] = ()
    cxx_flags: Annotated[Strings, _help("Further options for C++ files.")] = ()
    link: Annotated[Strings, _help("Prebuilt libraries and linker options.")] = ()
    sanitize: Annotated[Strings | bool | None, _help("The list for -fsanitize, or false.")] = None
    bare_metal: Annotated[bool, _help("Whether the sources have their own main and port.")] = False
    feedback: Annotated[bool, _help("Whether code coverage guides the search.")] = True
    chip: Annotated[str | None, _help("The chip whose simulator runs this driver.", CHIPS)] = None


class RtlEntry(TargetEntry, kw_only=True):
    """A target that is a Verilog design."""

    language: ClassVar[str] = "RTL"

    rtl: Annotated[RtlSettings, _help("How the design is built and driven.")]
    layout: Layout = "NCHW"
    weights: Weights = None


class KnownEntry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Failures that are reported, but do not fail a run."""

    kernel: KernelPattern
    target: Annotated[str, _help("The target that fails.")]
    kind: Annotated[str, _help("The kind of failure.")] = "mismatch"
    where: Annotated[str, Meta(min_length=1), _help("A condition for the cases that it covers.")]
    reason: Annotated[str, Meta(min_length=1), _help("Why the failure may stay.")]


class BinEntry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A coverage bin of your own."""

    kernel: KernelPattern
    target: OnlyTarget = None
    name: Annotated[str, _help("The bin's name. Default: its condition.")] = ""
    where: Annotated[Text, _help("The condition that some case should meet.")]


class WaiverEntry(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Coverage bins that need not be hit."""

    kernel: KernelPattern
    target: OnlyTarget = None
    bins: Annotated[Strings, _help("The names of the bins to waive.")] = ()
    groups: Annotated[Strings, _help("The names of the groups of bins to waive.")] = ()
    reason: Annotated[Text, _help("Why they need not be hit.")]


class Config(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The configuration of kfuzz."""

    plugins: Annotated[Strings, _help("Python files or modules that add kernels and targets.")] = ()
    corpus: Annotated[str | None, _help("The folder of the corpus.")] = None
    accepted: Annotated[str | None, _help("The folder of accepted findings.")] = None
    targets: dict[str, TargetEntry] = {}
    known: tuple[KnownEntry, ...] = ()
    bins: tuple[BinEntry, ...] = ()
    waivers: tuple[WaiverEntry, ...] = ()


TARGET_KINDS: tuple[type[TargetEntry], ...] = (PythonEntry, CommandEntry, SourcesEntry, RtlEntry)


def keys_of(kind: type[TargetEntry]) -> list[str]:
    """Return the keys that a target of this kind may have, apart from its kernels' settings."""
    return [key for key in kind.__struct_fields__ if key not in ("settings", "from_preset")]


# `rtl` is a key only when it is a table, so a user's kernel may have a setting of that name.
TARGET_KEYS = {
    field.name: field
    for kind in TARGET_KINDS
    for field in msgspec.structs.fields(kind)
    if field.name in keys_of(kind) and field.name != "rtl"
}
# The keys that a `per_kernel` table may have, apart from settings.
KERNEL_KEYS = (
    *("preset", "supports", "enforces", "extras", "views", "limits", "tiles", "timeout"),
    *("jit", "python", "arrays", "start_method", "layout", "weights", "align", "overread"),
    *("memory", "work_budget"),
)
# For these keys, one string stands for a list of one.
LIST_KEYS = (
    *("kernels", "supports", "enforces", "extras", "views"),
    *("sources", "include", "defines", "sanitize", "plugins"),
)
WAIVER_LIST_KEYS = ("bins", "groups")
# For these keys, one string is split into words as a shell would split it.
COMMAND_LINE_KEYS = ("command", "compiler", "cxx", "flags", "cxx_flags", "link")
