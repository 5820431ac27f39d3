"""Other people's text, made safe to show."""

from __future__ import annotations

TYPE_CHECKING = False  # Importing typing would slow every start of the CLI.
if TYPE_CHECKING:
    from signfor.wire import Delegation, Report

# Control codes become their visible pictures. Bidi overrides could make a line read as another.
_INERT = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\t\n"}
_INERT |= {0x7F: "\u2421"} | {code: f"\\x{code:02x}" for code in range(0x80, 0xA0)}
_INERT |= {code: f"\\u{code:04x}" for code in (0x2028, 0x2029, 0x202D, 0x202E)}
_ONE_LINE = _INERT | {0x0A: "\u240a", 0x09: " "}


def inert(text: str) -> str:
    """Keep lines and tabs, and leave nothing that a terminal would act on."""
    return text.replace("\r\n", "\n").translate(_INERT)


def one_line(text: str) -> str:
    return text.translate(_ONE_LINE)


def labelled(label: str, text: str) -> str:
    """Indent further lines, so that the text cannot pass for another field."""
    return f"{label}: " + inert(text).replace("\n", "\n    ")


def sections(delegation: Delegation | None, report: Report | None) -> list[str]:
    """A request's terms and a reply's report, as an envelope shows them."""
    return [
        labelled(name.replace("_", " "), getattr(part, name))
        for part in (delegation, report)
        if part
        for name in part.__struct_fields__
    ]
