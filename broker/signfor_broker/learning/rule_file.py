"""Read a rule's TOML file. No I/O."""

import re
import tomllib
import unicodedata
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from signfor.errors import SignforError, bad_input
from signfor.wire_learning import Condition, RuleText
from signfor_broker.directory import check_name
from signfor_broker.learning.episodes import check_reason

_PARTS = {
    "when": "When",
    "do": "Do",
    "expected_evidence": "Expected evidence",
    "if_missing": "If missing",
    "do_not_infer": "Do not infer",
    "stop": "Stop",
}
_KEYS = {"name": "its name", **_PARTS, "condition": "When's condition", "cites": "the episodes that it cites"}
# Advice is repeated on every matching receipt, and agents pay for each character.
_LONGEST_PART = 2000
_Cites = Annotated[list[str], Meta(max_length=100)]


def composed(written: str) -> str:
    """Keyboards and editors compose accents differently, which is no edit and no other name."""
    return unicodedata.normalize("NFC", written)


def parse_rule(toml: str) -> tuple[RuleText, list[str]]:
    """The rule, and the ids that it cites."""
    try:
        written = tomllib.loads(toml.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise _bad_rule(f"The rule is not valid TOML: {error}.", "Correct that line.") from None
    # "Do not infer" and do_not_infer are one key.
    values = {re.sub("[ -]", "_", key.lower()): _trimmed(value) for key, value in written.items()}
    if len(values) < len(written):
        raise _bad_rule("The rule has one key twice, in two spellings.", "Keep one.")
    _check_keys(values)
    try:
        text = msgspec.convert(values, RuleText)
    except msgspec.ValidationError as error:
        fields = ", ".join(Condition.__struct_fields__)
        raise _bad_rule(
            f"The rule is not valid: {str(error)[:300]}.",
            f"Each part is text, and a condition compares {fields}.",
        ) from None
    try:
        cites = msgspec.convert(values["cites"], _Cites)
    except msgspec.ValidationError:
        raise _bad_rule(
            "`cites` is not a list of up to 100 message ids.", 'Write cites = ["ID", "ID"].'
        ) from None
    for key, part in _PARTS.items():
        setattr(text, key, composed(values[key]))
        if len(values[key]) > _LONGEST_PART:
            raise _bad_rule(f"{part} is over {_LONGEST_PART} characters long.", "Shorten it.")
    text.name = composed(text.name)
    check_name(text.name, "rule's name")
    check_reason(text.condition)
    return text, [cited.strip() for cited in cites]


def _trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def _check_keys(values: dict[str, Any]) -> None:
    unknown = ", ".join(repr(key[:80]) for key in list(values)[:20] if key not in _KEYS)
    also = f" It has unknown keys: {unknown}." if unknown else ""
    if missing := [f"{part} (`{key}`)" for key, part in _KEYS.items() if not values.get(key)]:
        raise bad_input(
            f"The rule lacks {', '.join(missing)}.{also}",
            "Write every part, above any [table] header.",
            "missing_part",
        )
    if unknown:
        raise _bad_rule(f"The rule has unknown keys: {unknown}.", f"The keys are {', '.join(_KEYS)}.")


def _bad_rule(fact: str, action: str) -> SignforError:
    return bad_input(fact, action, "bad_rule")
