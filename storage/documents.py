"""Parses JSON, YAML and TOML within limits, and edits JSON without disturbing the rest of it."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from itertools import islice
from typing import Any

from runclerk.storage import decoding

NESTING_LIMIT = 100
CONTAINER_LIMIT = 500_000
"""An empty list is two bytes in a file and over sixty in memory."""
VALUE_LIMIT = 1_000_000
TOML_LIMIT = 256 << 10
"""In bytes.

The parser keeps about a kilobyte for each table, and a table takes two bytes to write.
"""
YAML_ALIAS_LIMIT = 100
YAML_NODE_LIMIT = 100_000
_CONTAINERS = frozenset({dict, list})
_SPACE = re.compile(r"[\s,:]*")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[{,]', re.DOTALL)
_DEEP_TOML_KEY = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{NESTING_LIMIT}}}"""
)
_LONG_NUMBER = re.compile(r"[-+]?\d[\da-fA-Fx:._]{1000}")
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False)


class OverLimit(ValueError):
    """A document exceeds a limit, though it may well be valid."""


def parse(name: str, data: bytes) -> Any:
    """Parse `data` in the format of the name's ending, or raise ValueError with the cause."""
    ending = name.rpartition(".")[2].lower()
    try:
        if ending in ("yaml", "yml"):
            document = _parse_yaml(decoding.decode(data))
        elif ending == "toml":
            document = _parse_toml(data)
        else:
            document = _parse_json(data)
        _check_nesting(document)
    except RecursionError:
        raise OverLimit(f"it nests more than {NESTING_LIMIT} levels deep") from None
    return document


def _parse_json(data: bytes) -> Any:
    """Parse JSON, within limits on the number of containers and values.

    The limits grow with a file past the size of a state file, which only a manifest may be.
    """
    text = decoding.decode(data)
    containers = max(CONTAINER_LIMIT, len(data) // 64)
    values = max(VALUE_LIMIT, len(data) // 16)
    if text.count("[") + text.count("{") > containers or text.count(",") > values:
        # Brackets and commas may be inside strings. A document within the limits has fewer tokens
        # than are looked at here.
        tokens = islice(_JSON_TOKEN.finditer(text), 5 * values)
        counts = Counter(text[token.start()] for token in tokens)
        if counts["["] + counts["{"] > containers:
            raise OverLimit(f"it has over {containers:,} lists and objects")
        if counts[","] > values:
            raise OverLimit(f"it has over {values:,} values")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"{_json_fault(error)} at line {error.lineno}, column {error.colno}"
        ) from None


def _json_fault(error: json.JSONDecodeError) -> str:
    """Return what is wrong, in plain words for what people often write and JSON does not allow."""
    before = error.doc[: error.pos].rstrip()[-1:]
    rest = error.doc[error.pos :]
    if rest.startswith(("//", "/*", "#")):
        return "JSON allows no comments, and there is one"
    if re.match(r"[\]}]" if before == "," else r",\s*[\]}]", rest):
        return "JSON allows no trailing comma, and there is one"
    if rest.startswith(("'", "\u201c", "\u201d")):
        return 'JSON needs straight double quotes (")'
    if rest.startswith(("True", "False", "None")):
        return "JSON needs true, false or null in lower case"
    if rest.startswith("```"):
        return "JSON allows no Markdown fence, and there is one"
    if rest.startswith("<<<<<<<"):
        return "a merge has left a conflict"
    return error.msg.removesuffix(" at") if rest else "it ends too soon"


def _parse_toml(data: bytes) -> Any:
    import tomllib

    if len(data) > TOML_LIMIT:
        raise ValueError(f"it holds over {TOML_LIMIT >> 10} KiB, the limit for TOML")
    text = decoding.decode(data)
    # The parser's cost grows with the square of a dotted key's length.
    if _DEEP_TOML_KEY.search(text):
        raise RecursionError
    return tomllib.loads(text)


def _check_nesting(document: Any) -> None:
    level = [document] if type(document) in _CONTAINERS else []
    for _ in range(NESTING_LIMIT):
        groups = (item.values() if type(item) is dict else item for item in level)
        level = [value for group in groups for value in group if type(value) in _CONTAINERS]
        if not level:
            return
    raise RecursionError


@cache
def _yaml_loader() -> Any:
    import yaml

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        pass

    # Times stay the strings that were written, since other tools compare them as such.
    Loader.add_constructor(
        "tag:yaml.org,2002:timestamp", lambda loader, node: loader.construct_scalar(node)
    )
    return Loader


def _parse_yaml(text: str) -> Any:
    import yaml

    try:
        # Count first: aliases multiply what a small file stands for, and libyaml recurses without a
        # limit.
        sizes: dict[str | None, int] = {}
        opened: list[tuple[str | None, int]] = []
        nodes = aliases = 0
        for event in yaml.parse(text, _yaml_loader()):
            if isinstance(event, yaml.AliasEvent):
                aliases += 1
                nodes += sizes.get(event.anchor, YAML_NODE_LIMIT)
            elif isinstance(event, yaml.ScalarEvent):
                nodes += 1
                sizes[event.anchor] = 1
                if (event.tag or not event.style) and _LONG_NUMBER.match(event.value):
                    # Base 60 takes quadratic time.
                    raise ValueError("it has a number of over 1,000 digits")
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append((event.anchor, nodes))
                nodes += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, first = opened.pop()
                sizes[anchor] = nodes - first
            if len(opened) > NESTING_LIMIT:
                raise RecursionError
            if aliases > YAML_ALIAS_LIMIT or nodes > YAML_NODE_LIMIT:
                raise ValueError(
                    f"it has over {YAML_ALIAS_LIMIT} aliases, "
                    f"or stands for over {YAML_NODE_LIMIT:,} values"
                )
        return yaml.load(text, _yaml_loader())
    except yaml.YAMLError as error:
        raise ValueError(
            " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        ) from None
    except (LookupError, TypeError, OverflowError):
        # PyYAML raises these for the likes of `!!bool perhaps`.
        raise ValueError("a value does not fit its type") from None


def encode(text: str) -> bytes:
    """Encode JSON text as UTF-8.

    A file name's undecodable bytes become `\\udcXX` escapes, which read back the same.
    """
    return text.encode("utf-8", "backslashreplace")


def compact(document: Any) -> str:
    """Return the document as one line of JSON."""
    return _ENCODER.encode(document)


def pretty(document: Any) -> bytes:
    """Return the document as indented JSON, ready to be written to a file."""
    return encode(json.dumps(document, ensure_ascii=False, indent=2) + "\n")


def edit_json(data: bytes, values: Mapping[tuple[str, ...], Any]) -> bytes:
    """Set values by their key paths, keeping every other byte. An absent last key is added."""
    encoding = decoding.encoding_of(data)
    text = data.decode(encoding)
    for keys, value in values.items():
        start = end = text.index("{")
        for key in keys:
            start, end, found = _member(text, start, key)
        spelled = compact(value)
        if not found:
            separator = "" if text[start - 1] == "{" else ", "
            spelled = f"{separator}{compact(keys[-1])}: {spelled}"
        text = text[:start] + spelled + text[end:]
    return text.encode(encoding, "backslashreplace")


def _member(text: str, opening: int, key: str) -> tuple[int, int, bool]:
    """Return the span of a key's value in the object at `opening`, and whether it was found.

    If the key is absent, the span is empty and lies where the key would go.
    """

    def skip(position: int) -> int:
        space = _SPACE.match(text, position)
        return space.end() if space else position

    decoder = json.JSONDecoder()
    end = opening + 1
    span = None
    while text[skip(end)] != "}":
        name, after_name = decoder.raw_decode(text, skip(end))
        start = skip(after_name)
        end = decoder.raw_decode(text, start)[1]
        if name == key:
            span = start, end, True  # As in parsing, the last of repeated keys counts.
    return span or (end, end, False)
