"""The limits and bins of a target that takes views of memory."""

from collections.abc import Sequence

from kfuzz.core.limits import Limits, unenforced
from kfuzz.core.views import DENSE, IN_PLACE
from kfuzz.operators.kernel import Kernel
from kfuzz.space.knobs import Role


def canonical_view(name: str) -> str:
    """Return the canonical spelling of a view's name."""
    return name.lower().replace("-", "_")


def offered_views(kernel: Kernel) -> Sequence[str]:
    """Return the views of a kernel that has `view_knobs`. A parameter named `view` gives none."""
    knobs = kernel.signature.knobs
    has_views = all(n in knobs and knobs[n].role is Role.OPTION for n in ("view", "view_of"))
    return knobs["view"].values if has_views else ()


def limits_of_views(kernel: Kernel, listed: Sequence[str], has_output: bool) -> Limits:
    """Return the rules and bins that restrict a kernel to the `listed` views.

    `has_output` is false for a target that allocates its own output, as a Python function does.
    """
    asked = set(map(canonical_view, listed)) - {DENSE}
    views = [view for view in offered_views(kernel) if view in asked]
    if not views:
        return Limits()
    tensors = kernel.signature.knobs["view_of"].values
    rules = {"views": f"view in {(DENSE, *views)}"}
    if not has_output:
        tensors = [tensor for tensor in tensors if tensor != "output"]
        rules["own-output"] = "view_of != 'output'"
    bins = [f"view == {view!r}" for view in (DENSE, *views)]
    bins += [
        f"view == {view!r} and view_of == {tensor!r}"
        for view in views
        if view != IN_PLACE
        for tensor in tensors
    ]
    return Limits(unenforced(rules), options=("view", "view_of"), bins={"views": tuple(bins)})
