"""The dtypes and bins that the conversions share."""

from kfuzz.operators.nn.shared.variable_rank import row_bins, shape_groups, tail_bins
from kfuzz.toolkit import Groups

CODES = ("int8", "uint8", "int16")  # the dtypes of a quantised tensor
CONVERSION_GROUPS: Groups = {
    **shape_groups(),
    "elements": row_bins("elements"),
    "tails": tail_bins("elements"),
}
