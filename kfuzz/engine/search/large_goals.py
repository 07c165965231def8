"""Lists the kinds of large case that a run draws, and their coverage bins."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from kfuzz.space.conditions import Condition, Expression, all_of, parse
from kfuzz.space.sizes import TENSOR_BYTES
from kfuzz.space.space import Space

LONG_AXES, LARGE_PRODUCTS, ALL_TILES = "long axes", "large products", "tiles together"
REAL_MODELS, MEMORY = "real models", "memory"

POWERS = range(8, 18)  # a thin case has one size just past 2 to one of these powers
BINNED_POWERS = (8, 12, 17)
# How far past the power. One element, a partial vector and a whole tile each take their own path.
OFFSETS = (1, 1, 1, 2, 3, 17, 33, 64, 128)

Length = Callable[[int, Random], int]  # from a tile's size


class Size(NamedTuple):
    text: str
    expression: Expression
    is_product: bool = False


@dataclass(frozen=True, eq=False)
class Goal:
    """A kind of large case."""

    group: str
    name: str
    condition: Condition
    # Draws a value for each size to grow to. The solver then does the rest.
    wanted: Callable[[Random], Sequence[tuple[Size, int]]] = lambda rng: ()
    has_room: bool = False  # the target has declared it, so it may exceed the work budget


def thin_sizes(space: Space) -> list[Size]:
    sizes = space.signature.sizes
    lengths = [Size(text, expression) for text, expression in sizes.lengths.items()]
    return lengths + [Size(text, each, is_product=True) for text, each in sizes.products.items()]


def thin_goal(size: Size, power: int) -> Goal:
    """Return the goal of one size that is past a power of two, while the others stay small."""
    edge = 2**power
    return Goal(
        LARGE_PRODUCTS if size.is_product else LONG_AXES,
        f"{size.text} > {edge}",
        parse(f"{_bracketed(size.expression)} > {edge}"),
        lambda rng: [(size, edge + rng.choice([n for n in OFFSETS if n <= edge // 4]))],
    )


def binned_goals(space: Space) -> list[Goal]:
    """Return the goals that are coverage bins."""
    thin = [thin_goal(size, power) for size in thin_sizes(space) for power in BINNED_POWERS]
    return [*thin, *tile_goals(space), *real_goals(space), *memory_goals(space)]


# Each kind of case that spans tiles: its condition on one size, and how that size is drawn.
_TILE_KINDS: dict[str, Length] = {
    "{0} >= 3 * {1} and {0} % {1} == 0": lambda tile, rng: tile * rng.choice((3, 3, 3, 4)),
    "{0} > 2 * {1} and {0} % {1} != 0": lambda tile, rng: (
        tile * rng.choice((2, 3, 3)) + rng.choice((1, tile - 1, rng.randrange(tile)))
    ),
    "{0} % {1} == 0": lambda tile, rng: tile * rng.choice((1, 1, 2)),
    "{0} > {1}": lambda tile, rng: rng.choice(list(_TILE_KINDS.values())[:2])(tile, rng) - tile,
}


def tile_goals(space: Space) -> list[Goal]:
    """Return goals that span tiles on every axis: the target's tiles, and the usual ones."""
    declared = {Size(f, parse(f)): max(sizes) for f, sizes in space.limits.tiles.items() if sizes}
    usual = {Size(text, each): tile for text, (each, tile) in space.signature.sizes.tiles.items()}
    goals = {goal.name: goal for goal in _spanning(declared, has_room=True)}
    if not usual.keys() <= declared.keys():
        for goal in _spanning(usual, has_room=False):
            goals.setdefault(goal.name, goal)
    return list(goals.values())


def _spanning(tiles: Mapping[Size, int], has_room: bool) -> Iterator[Goal]:
    def goal(template: str, length: Length) -> Goal:
        name = " and ".join(template.format(size.text, tile) for size, tile in tiles.items())
        parts = (template.format(_bracketed(size.expression), n) for size, n in tiles.items())
        return Goal(
            ALL_TILES,
            name,
            all_of(*parts),
            lambda rng: [(size, length(tile, rng)) for size, tile in tiles.items()],
            has_room,
        )

    return (goal(*kind) for kind in _TILE_KINDS.items() if tiles)


def real_goals(space: Space) -> list[Goal]:
    return [Goal(REAL_MODELS, name, each) for name, each in space.signature.sizes.real.items()]


def memory_goals(space: Space) -> list[Goal]:
    """Return goals just below, just above and at several times the target's declared memory."""
    memory = space.limits.memory
    if memory is None:
        return []
    size = Size(TENSOR_BYTES, parse(TENSOR_BYTES), is_product=True)

    def goal(low: int, high: int) -> Goal:
        text = f"{low} < {TENSOR_BYTES} <= {high}"
        # Half lie as near to the memory's size as they can, and the rest anywhere in the range.
        near = (low + high) // 2 if high == memory else low + 1
        return Goal(
            MEMORY,
            text,
            parse(text),
            lambda rng: [(size, rng.choice((near, rng.randint(low + 1, (low + high + 1) // 2))))],
            has_room=True,
        )

    step = max(memory // 8, 1)
    return [goal(3 * memory, 6 * memory), goal(memory, memory + step), goal(memory - step, memory)]


def _bracketed(expression: Expression) -> str:
    return expression.name or f"({expression})"
