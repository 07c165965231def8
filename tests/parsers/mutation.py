"""Makes inputs that are nearly valid, by seeded changes to valid ones."""

import json
import pickle

NUMBERS = [
    *(0, 1, -1, 2, 3, 7, 255, 256, -129, 65536, 2**31, -(2**31), 2**40, 2**63, 2**64, 10**400),
    *(0.5, 2.0, -0.0, 1e-320, 1e308, float("inf"), float("nan")),
]
TEXTS = [
    *("", " ", "x", "y", "int8", "float32", "bfloat16", "reference", "cv183x", "nn.matmul", "*"),
    *("../up", "a:b", "\x00", "\udcff", "\ud800", "é\u0130", "\n::error::x", "{program}", "'", "["),
    *("0" * 64, "w" * 5000, "999999/999999", "width > 'a'", "dtype * 99999999999", "-dtype"),
]
OTHERS = [None, True, False, [], {}, [[]], [None], {"": {}}, [1] * 70, [2**20] * 4]
DAMAGE = [b"\x00", b"\xff", b"\xef\xbb\xbf", b'"', b"\\", b"\n", b"[" * 3000, b"9" * 5000, b"/*"]


def _copied(value):
    return pickle.loads(pickle.dumps(value))  # several times as fast as copy.deepcopy


def _some_place(rng, document):
    """By a walk from the top, so that a long table gets no more than its share."""
    while True:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        inner = document[key]
        if not (isinstance(inner, dict | list) and inner) or rng.random() < 0.15:
            return document, key
        document = inner


def _like(rng, value):
    """Mostly of the same type, which gets past the check of types to the code behind it."""
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice([value + 1, value - 1, -value, value * 2, *rng.sample(NUMBERS, 4)])
    if isinstance(value, str):
        cut = rng.randint(0, len(value))
        return rng.choice([value.upper(), value[:cut], value * 2, *rng.sample(TEXTS, 4)])
    if isinstance(value, list):
        return rng.choice([value[1:], value * 2, value[::-1], [*value, rng.choice(TEXTS)]])
    return rng.choice(OTHERS)


def mutated(rng, original):
    """A copy of parsed JSON or TOML, with one to three changes."""
    document = _copied(original)
    for _ in range(rng.choice((1, 1, 2, 3))):
        if not document:
            break
        holder, key = _some_place(rng, document)
        way = rng.random()
        if way < 0.5:
            holder[key] = _copied(_like(rng, holder[key]))
        elif way < 0.7:
            holder[key] = _copied(rng.choice(rng.choice((NUMBERS, TEXTS, OTHERS))))
        elif way < 0.8:
            donor, name = _some_place(rng, original)
            both_tables = isinstance(holder, dict) and isinstance(donor, dict)
            holder[name if both_tables and way < 0.75 else key] = _copied(donor[name])
        elif way < 0.87 and isinstance(holder, dict):
            holder[_like(rng, key)] = holder.pop(key)
        else:
            del holder[key]
    return document


def damaged(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at, way = rng.randint(0, len(data)), rng.randrange(6)
        end = at + rng.choice((1, 2, 8, 64))
        if way == 0:
            del data[at:]
        elif way == 1:
            del data[at:end]
        elif way == 2:
            data[at:at] = data[at:end]
        elif way == 3:
            data[at:at] = rng.choice(DAMAGE)
        else:
            data[at : at + 1] = rng.randbytes(1)
    return bytes(data)


def as_json(document):
    return json.dumps(document).encode()


def as_lines(documents):
    return b"".join(as_json(each) + b"\n" for each in documents)


def as_toml(document):
    return "\n".join(_toml_pairs(document)).encode(errors="surrogatepass")


def _toml_pairs(table):
    return [f"{json.dumps(key)} = {_toml(value)}" for key, value in table.items()]


def _toml(value):
    if isinstance(value, dict):
        return f"{{{', '.join(_toml_pairs(value))}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if value is None:  # TOML has no null, but has dates, which nothing expects
        return "1979-05-27"
    return repr(value) if isinstance(value, float) else json.dumps(value)


def spoilt(rng, document, written=as_json):
    """The document's bytes, changed in its structure or, less often, without regard to it."""
    if rng.random() < 0.2:
        return damaged(rng, written(document))
    return written(mutated(rng, document))


def condition(rng, names, words, lists):
    """From the language's grammar, with now and then a term of the wrong type."""

    def number(depth):
        way = rng.random()
        if way < 0.03:
            return rng.choice([*words, *lists, "'x'", "true", "min", "None", "1j", "()", "b''"])
        if way < 0.1 and lists:
            form = rng.choice(("{}[{}]", "{}[{}]", "len({})", "sum({})", "prod({})"))
            return form.format(rng.choice(lists), number(depth - 1))
        if depth <= 0 or way < 0.5:
            if rng.random() < 0.6:
                return rng.choice(names)
            return str(rng.choice([1, 2, 3, 4, 8, 2**40, *rng.sample(NUMBERS, 3)]))
        a, b = number(depth - 1), number(depth - 1)
        if way < 0.75:
            return f"({a} {rng.choice(('+', '-', '*', '*', '//', '%'))} {b})"
        if way < 0.92:
            return f"{rng.choice(('min', 'max', 'gcd', 'up', 'divisor'))}({a}, {b})"
        return rng.choice((f"-{a}", f"({truth(depth - 1)})", f"({a} if {truth(0)} else {b})"))

    def truth(depth):
        way, a, b = rng.random(), number(depth), number(depth)
        if way < 0.1:
            return a
        if way < 0.2:
            return f"{a} {rng.choice(('in', 'not in'))} {rng.choice([f'({b}, 1)', *lists])}"
        if way < 0.25:
            return f"{rng.choice([*lists, 'dtype'])} == {rng.choice([f'[{a}, {b}]', *words])}"
        if way < 0.8 or depth <= 0:
            return f"{a} {rng.choice(('==', '=', '!=', '<', '<=', '>', '>=', '< 9 <'))} {b}"
        return truth(depth - 1) + rng.choice((" and ", " or ", " and not ", ", ")) + truth(0)

    text = truth(rng.choice((0, 1, 1, 2, 3)))
    if rng.random() < 0.15:
        return damaged(rng, text.encode()).decode(errors="surrogateescape")
    return text
