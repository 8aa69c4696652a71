"""Ways to damage bytes, JSON data and protobuf messages. Each changes one thing, and says what."""

import copy
import math

SMALL = [0, 1, -1, 2, -2, 3, 4, 5, 7, 64, -64]
LARGE = [10**5, 10**8, 2**31 - 1, -(2**31), 2**32 + 1, 2**40, 2**61, 2**62 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 3.0, 1e-30, 1e9, 1e30, -1e30, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "?", "%0", "a.b", "../x", "__metadata__", "@constant/0", "é\n\0", "x" * 5000]


def integer(rng, old):
    return rng.choice(rng.choice([SMALL, SMALL, LARGE, [old + 1, old - 1, -old, 2 * old]]))


def huge(rng):
    return rng.choice([0, 10**5, 10**7, 10**9, 2**31 - 1])


def damage_bytes(rng, data):
    at, other, length = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 40])
    kind, new = rng.choice(
        [
            ("cut", data[:at]),
            ("overwritten", data[:at] + rng.randbytes(length) + data[at + length :]),
            ("flipped", data[:at] + bytes(byte ^ 1 << other % 8 for byte in data[at : at + 1]) + data[at + 1 :]),
            ("spliced", data[:at] + data[other : other + length] + data[at:]),
            ("shortened", data[:at] + data[at + length :]),
        ]
    )
    return new, f"bytes {kind} at {at}"


def damage_list(rng, items, spare):
    """Drops, repeats, adds or swaps elements, in place."""
    at, other = (rng.randrange(max(len(items), 1)) for _ in range(2))
    match rng.choice(["drop", "drop", "repeat", "swap", "add", "clear"]) if items else "add":
        case "drop":
            del items[at]
        case "repeat":
            items.insert(other, copy.deepcopy(items[at]))
        case "swap":
            items[at], items[other] = items[other], items[at]
        case "add":
            items.append(spare)
        case "clear":
            items.clear()


def json_places(data, path=()):
    """Every (path, container, key) in the data."""
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield (*path, key), data, key
        yield from json_places(data[key], (*path, key))


def damage_json(rng, data, places, texts=TEXTS, foreign=()):
    """Changes one of `places`: mostly to another value of its own type, as that gets furthest."""
    path, container, key = rng.choice(places)
    old, values = container[key], [held[at] for _, held, at in json_places(data)]
    roll = rng.random()
    if roll < 0.04:
        del container[key]
        return f"{path} deleted"
    if roll < 0.14 or old is None:
        new = rng.choice([None, True, 1, -1, 1.5, 2**64, 10**400, math.nan, "1", [], {}, [old], {"a": old}, *foreign])
    elif isinstance(old, bool):
        new = not old
    elif isinstance(old, int):
        new = integer(rng, old)
    elif isinstance(old, float):
        new = rng.choice(FLOATS)
    elif roll < 0.5:
        new = rng.choice([value for value in values if type(value) is type(old)])
    elif isinstance(old, str):
        new = rng.choice(texts)
    elif isinstance(old, list):
        damage_list(rng, new := list(old), rng.choice(old or SMALL))
    else:
        damage_list(rng, items := list(old.items()), (rng.choice(texts), rng.choice(values)))
        new = dict(items)
    container[key] = copy.deepcopy(new)
    return f"{path}: {old!r:.100} to {new!r:.100}"


def messages(message):
    """The message and all those inside it."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from messages(inner)


def damage_message(rng, root, message, name=None):
    """Changes a field of `message`, which is inside `root`: the one named, or else most likely one that is set."""
    fields = [field for field, _ in message.ListFields()] * (rng.random() < 0.85) or list(message.DESCRIPTOR.fields)
    field = message.DESCRIPTOR.fields_by_name[name] if name else rng.choice(fields)
    old = getattr(message, field.name)
    before = f"{message.DESCRIPTOR.name} {getattr(message, 'name', '')!r:.40} {field.name}: {old!r:.80}"
    if not field.is_repeated and field.message_type:
        message.ClearField(field.name) if message.HasField(field.name) else old.SetInParent()
    elif not field.is_repeated:
        setattr(message, field.name, _scalar(rng, root, field, old))
    elif old and not field.message_type and rng.random() < 0.65:
        old[at] = _scalar(rng, root, field, old[at := rng.randrange(len(old))])
    else:
        items = [copy.deepcopy(item) for item in old]
        blank = {field.TYPE_STRING: "", field.TYPE_BYTES: b""}.get(field.type, 0)
        damage_list(rng, items, copy.deepcopy(old.add()) if field.message_type else _scalar(rng, root, field, blank))
        message.ClearField(field.name)
        getattr(message, field.name).extend(items)
    return " ".join(f"{before} to {getattr(message, field.name)!r:.80}".split())


def _scalar(rng, root, field, old):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_BOOL:
        return not old
    if field.type == field.TYPE_BYTES:
        return damage_bytes(rng, old)[0]
    if field.type == field.TYPE_STRING:
        filled = (pair for message in messages(root) for pair in message.ListFields())
        held = (value for other, value in filled if other.type == field.type and other.name in _kin(field))
        texts = [text for value in held for text in ([value] if isinstance(value, str) else value)]
        return rng.choice([text for text in texts if isinstance(text, str)] * (rng.random() < 0.75) or TEXTS)
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(FLOATS)
    half = 2**31 if field.type == field.TYPE_INT32 else 2**63
    return max(min(integer(rng, old), half - 1), 0 if field.type == field.TYPE_UINT64 else -half)


def _kin(field):
    """The fields whose texts would look right in this one."""
    return ("input", "output") if field.name in ("input", "output") else (field.name,)
