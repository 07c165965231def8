"""Parts of a declaration: views, tile bins, windows, model readers, starters and types.

The standard operators are built from these names. docs/reference/toolkit.md lists them.
"""

from kfuzz.core.case import Array, Facts, Params, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.limits import unenforced
from kfuzz.operators.event_descriptions import describe_events
from kfuzz.operators.kernel import BatchPart, Oracle, Release, Settings
from kfuzz.operators.model_nodes import LeftOut, OnnxNode, Operation, Shape, TfliteNode
from kfuzz.operators.parts import RTL_IMAGE, RTL_WINDOW, CStarter, Parts, RtlStarter, add_parts
from kfuzz.operators.registry import arguments_of, output_shape
from kfuzz.operators.terms import KnobTerm
from kfuzz.operators.tiles import MAX_TILED_WORK, tile_bins
from kfuzz.operators.views import in_place_only_if, view_knobs
from kfuzz.operators.window import FLAG, GAP, SIZE, STEP, Knobs, knobs_of, window_facts, window_fits
from kfuzz.operators.window_bins import WINDOW_CROSSES, Groups, window_bins, window_relations
from kfuzz.operators.window_sizes import window_sizes
from kfuzz.strategies.images import FOUR_PADS, SIX_PADS, AxisNames, axes_at, spatial_axes

__all__ = [
    "DTYPES",
    "FLAG",
    "FOUR_PADS",
    "GAP",
    "MAX_TILED_WORK",
    "RTL_IMAGE",
    "RTL_WINDOW",
    "SIX_PADS",
    "SIZE",
    "STEP",
    "WINDOW_CROSSES",
    "Array",
    "AxisNames",
    "BatchPart",
    "CStarter",
    "Facts",
    "Groups",
    "KnobTerm",
    "Knobs",
    "LeftOut",
    "OnnxNode",
    "Operation",
    "Oracle",
    "Params",
    "Parts",
    "Release",
    "RtlStarter",
    "Settings",
    "Shape",
    "Tensors",
    "TfliteNode",
    "add_parts",
    "arguments_of",
    "axes_at",
    "describe_events",
    "in_place_only_if",
    "knobs_of",
    "output_shape",
    "spatial_axes",
    "tile_bins",
    "unenforced",
    "view_knobs",
    "window_bins",
    "window_facts",
    "window_fits",
    "window_relations",
    "window_sizes",
]
