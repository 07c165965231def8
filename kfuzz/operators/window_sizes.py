"""The large cases of an operator that slides a window over an image."""

from collections.abc import Collection

from kfuzz.operators.sizes import Sizes
from kfuzz.strategies.images import spatial_axes

CHANNEL_TILE, PIXEL_TILE = 16, 8
# The channels and the side of an image in the first and the last stage of a ResNet.
REAL_IMAGES = ((64, 56), (512, 7))


def window_sizes(knobs: Collection[str], *, grows_taps: bool = True) -> Sizes:
    """Return the sizes for a kernel with these knobs. It needs `channels`, `taps` and `outputs`.

    Without `grows_taps`, the window stays small.
    """
    axes = spatial_axes(knobs)
    sides, is_grouped = [axis.size for axis in axes], "group_channels" in knobs
    counts = ("batch", "channels", "groups", "group_channels", "group_filters")
    image = ["batch"] * ("batch" in knobs) + ["channels", *sides]
    products = [" * ".join(sides)] * (len(sides) > 1) + [" * ".join(image), "outputs"]
    if grows_taps:
        products.append("group_channels * taps" if is_grouped else "taps")
    tiled = ["group_channels", "group_filters"] if is_grouped else ["channels"]
    window = " and ".join(f"kernel_{axis.letter} == 3" for axis in axes[-2:])
    real = [
        " and ".join([f"channels == {count}", *(f"{side} == {n}" for side in sides[-2:]), window])
        for count, n in REAL_IMAGES
    ]
    return Sizes(
        lengths=[*(name for name in counts if name in knobs), *sides],
        products=products,
        tiles=dict.fromkeys(tiled, CHANNEL_TILE) | dict.fromkeys(sides[-2:], PIXEL_TILE),
        real={text: text for text in real},
        huge=[f"batch == huge_rows and {sides[-1]} == huge_row"] * ("batch" in knobs),
        independent=[name for name in ("batch", "channels", "groups") if name in knobs],
    )
