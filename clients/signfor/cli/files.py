"""Read a text file as people save it."""

from signfor.errors import bad_input

_MOST_READ = 4 << 20


def read_text(path: str) -> str:
    """`-` is standard input. A byte-order mark is dropped, and line ends become LF."""
    source = "Standard input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig") as file:
            text = file.read(_MOST_READ)
    except UnicodeError:
        raise bad_input(f"{source} is not UTF-8 text.", "Save it as UTF-8.") from None
    except OSError as error:
        raise bad_input(f"{source} cannot be read: {error.strerror}.", "Check the path.") from None
    if len(text) == _MOST_READ:
        raise bad_input(
            f"{source} has {_MOST_READ} bytes or more; a message may have 1048576 (1 MiB).",
            "Use less, or send the file's path.",
            "too_large",
        )
    # UTF-16 without a mark decodes, with a NUL after each letter.
    if "\0" in text:
        raise bad_input(
            f"{source} is not UTF-8 text: it holds NUL bytes, as UTF-16 does.", "Save it as UTF-8."
        )
    return text
