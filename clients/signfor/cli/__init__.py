"""The command line. Agents start it once for every message, so a command loads only its own module."""

import argparse
import os
import sys
from importlib import import_module

from signfor.cli.output import print_error
from signfor.errors import SignforError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

# Command: its module, which has add_<command>(parser) and run_<command>(args), and its summary.
COMMANDS = {
    "up": ("process", "start the broker in the background"),
    "down": ("process", "stop the broker"),
    "serve": ("process", "run the broker in the foreground"),
    "list": ("peers", "show peers and discovered agents"),
    "whoami": ("peers", "show who the broker takes you for"),
    "register": ("peers", "give a name to an agent, a pane or a new mailbox"),
    "unregister": ("peers", "forget a peer"),
    "doctor": ("peers", "check each agent's route and evidence"),
    "token": ("peers", "issue, list or revoke tokens that act as one peer"),
    "send": ("send", "send a message"),
    "reply": ("send", "answer a message"),
    "ask": ("send", "delegate work and wait for the answer"),
    "broadcast": ("send", "send one text to many"),
    "gather": ("send", "wait for the answers to requests or a broadcast"),
    "inbox": ("mail", "show mail that is not yet acked"),
    "read": ("mail", "show one message's text"),
    "ack": ("mail", "acknowledge messages"),
    "status": ("mail", "show a receipt and the timeline of its evidence"),
    "thread": ("mail", "show a conversation"),
    "audit": ("audit", "list, verify or triage what needs attention"),
    "verify": ("triage", "look for evidence again, sending nothing"),
    "cancel": ("triage", "withdraw a message that has not arrived"),
    "dismiss": ("triage", "take a message out of the audit"),
    "resend": ("triage", "send a message's text again, as a new message"),
    "complete": ("triage", "accept the result of a request"),
    "release": ("triage", "let go of messages that the loop brake holds"),
    "capture": ("panes", "show a registered pane's screen"),
    "submit": ("panes", "spend the one guarded Enter on a staged message"),
    "watch": ("watch", "follow events live"),
    "search": ("archive", "search the bodies of messages"),
    "redact": ("archive", "erase a body and keep its receipt"),
    "backup": ("archive", "copy the store while the broker runs"),
    "ui": ("ui", "open the live page"),
    "mcp": ("mcp", "serve an agent's MCP tools on stdio"),
    "setup": ("setup", "add the MCP server to an agent"),
    "guide": ("guide", "print a short text for an agent's instructions"),
    "observe": ("observe", "look twice at a file or a command's output"),
    "episodes": ("learning", "show one record a message, or repeated failures"),
    "outcome": ("learning", "record a task's final outcome or a correction"),
    "rules": ("learning", "propose, check, approve and retire rules"),
}


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # A fixed width spares argparse the import of shutil.
        super().__init__(
            prog,
            description=description,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.HelpFormatter(prog, width=100),
        )

    def error(self, message: str) -> "NoReturn":
        raise SignforError(
            "bad_usage",
            f"{message[:1].upper()}{message[1:]}.",
            "Nothing was done.",
            f"See `{self.prog} --help`.",
        )


def main() -> int:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    words = sys.argv[1:]
    try:
        if not sys.stdout:
            raise SignforError(
                "bad_usage", "Standard output is closed.", "Nothing was done.", "Use >/dev/null."
            )
        code = _run(words)
        sys.stdout.flush()
        return code
    except SignforError as error:
        print_error(error, as_json="--json" in words)
        return error.exit_code
    except OSError as error:
        # What is left in the buffer would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 141
        failure = SignforError(
            "io_failed",
            f"{error.filename or 'The output'} failed: {error.strerror or error}.",
            "The command may have been carried out.",
            "Check its status before you repeat it.",
        )
        print_error(failure, as_json=False)
        return failure.exit_code
    except KeyboardInterrupt:
        return 130
    except Exception:
        import traceback

        traceback.print_exc()
        return 70


def _run(words: list[str]) -> int:
    # The options that every command takes may also stand before it.
    at = 0
    while words[at : at + 1] in (["--json"], ["--as"]):
        at += 1 if words[at] == "--json" else 2
    name = words[at] if at < len(words) else ""
    if name == "--version":
        from importlib.metadata import version

        print(f"signfor {version('signfor')}")
        return 0
    if name in ("-h", "--help", "help"):
        print("usage: signfor COMMAND [--json] [--as NAME] …\n\nA message broker for coding agents.\n")
        print("\n".join(f"  {command:12}{summary}" for command, (_, summary) in COMMANDS.items()))
        return 0
    if name not in COMMANDS:
        fact = f"{name!r} is not a command." if name else "No command was given."
        raise SignforError("bad_usage", fact, "Nothing was done.", "See `signfor --help`.")
    module_name, summary = COMMANDS[name]
    module = import_module(f"signfor.cli.{module_name}")
    parser = Parser(f"signfor {name}", summary)
    parser.add_argument("--json", action="store_true", help="print what the API returned")
    parser.add_argument("--as", dest="acting_as", metavar="NAME", help="the peer to act as")
    if add_arguments := getattr(module, f"add_{name}", None):
        add_arguments(parser)
    code: int = getattr(module, f"run_{name}")(_parse(parser, words[:at] + words[at + 1 :]))
    return code


def _parse(parser: Parser, words: list[str]) -> argparse.Namespace:
    """Options may stand between an address and its text, and whatever follows "--" is taken as it is."""
    at = words.index("--") if "--" in words else len(words)
    # The intermixed parser loses the "--", so what follows goes in behind a NUL, which no argument can hold.
    if not {"-h", "--help"} & set(words[:at]):
        parser.usage = ""  # Or it would be formatted in advance, for an error that we word ourselves.
    args = parser.parse_intermixed_args([*words[:at], *(f"\0{word}" for word in words[at + 1 :])])
    for name, value in vars(args).items():
        if isinstance(value, str):
            setattr(args, name, value.removeprefix("\0"))
        elif isinstance(value, list):
            setattr(
                args, name, [item.removeprefix("\0") if isinstance(item, str) else item for item in value]
            )
    return args
