"""setup: add the MCP server to an agent's own configuration, and touch nothing else there."""

import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from signfor.agent_config import AGENTS, NAME, AgentConfig, Entry
from signfor.cli.output import show
from signfor.errors import SignforError, bad_input
from signfor.locate import Location, find_home

_VARIABLES = ("SIGNFOR_HOME", "SIGNFOR_URL", "SIGNFOR_CA")
_PANE = "Register its pane, so that it can be reached and answered: signfor register NAME tmux:PANE"
_NEXT = {"gemini": _PANE, "opencode": f"Start it with --port. Or else: {_PANE}"}


def add_setup(parser: ArgumentParser) -> None:
    parser.add_argument("agent", choices=AGENTS)
    parser.add_argument("--remove", action="store_true", help="take the server out again")
    parser.add_argument("--dry-run", action="store_true", help="show the change, and do not make it")


def run_setup(args: Namespace) -> int:
    config = AGENTS[args.agent]
    command, variables = _command(args.acting_as), _variables()
    old, new = config.entry(), None if args.remove else config.entry_for(command, variables)
    before, after = _shown(config, old), _shown(config, new)
    changes = before != after
    if changes and old is not None:
        _check_nothing_is_lost(config, old, new)
    if changes and not args.dry_run:
        if args.remove:
            config.remove()
        else:
            config.add(command, variables)
        if _shown(config, config.entry()) != after:
            raise SignforError(
                "setup_failed",
                f"{config.path} does not show the change.",
                f"{config.title} may keep the server in another file.",
                f"Check it with `{args.agent} mcp list`.",
            )
    result = {
        "agent": args.agent,
        "file": str(config.path),
        "before": before,
        "after": after,
        "changed": changes and not args.dry_run,
        "notes": [] if args.remove else _notes(args.agent, variables),
    }
    show(args, result, _lines)
    return 0


def _command(name: str | None) -> list[str]:
    """A whole path, since the agent's PATH may differ. -P: run no code from the folder that it edits."""
    script = os.path.abspath(sys.argv[0])
    program = [script] if os.path.basename(script) == NAME else [sys.executable, "-P", "-m", NAME]
    return [*program, "mcp", *(["--as", name] if name else [])]


def _variables() -> dict[str, str]:
    """Codex hands a server almost none of its environment, so where the broker is has to be written down."""
    authority = os.environ.get("SIGNFOR_CA")
    values = (
        os.environ.get("SIGNFOR_HOME") and find_home(),
        Location().url,
        authority and os.path.abspath(authority),
    )
    return {name: value for name, value in zip(_VARIABLES, values, strict=True) if value}


def _shown(config: AgentConfig, entry: Entry | None) -> str | None:
    """The part of an entry that setup writes, as a command line. The rest may be secret."""
    if entry is None:
        return None
    variables = entry.get(config.variables_key, {})
    settings = [f"{name}={variables[name]}" for name in _VARIABLES if name in variables]
    return shlex.join([*settings, *config.command_in(entry)])


def _check_nothing_is_lost(config: AgentConfig, old: Entry, new: Entry | None) -> None:
    if not any(os.path.basename(word) == NAME for word in config.command_in(old)):
        raise bad_input(
            f"The server named {NAME} in {config.path} runs another program.", "Rename it there.", "conflict"
        )
    own = new and {*old, *old.get(config.variables_key, ())} - {*new, *_VARIABLES}
    if own:
        raise bad_input(
            f"The entry in {config.path} has settings that would be lost: {', '.join(sorted(own))}.",
            f"Make it run `{_shown(config, new)}` by hand, or take it out with --remove first.",
            "conflict",
        )


def _notes(agent: str, variables: dict[str, str]) -> list[str]:
    title = AGENTS[agent].title
    notes = [
        f"This lets {title} message its peers from outside its sandbox, as itself and on its own threads.",
        "It changes no permission or inbound setting.",
        f"Sessions of {title} that start after this change have the tools.",
    ]
    if "SIGNFOR_URL" in variables:
        passing = ', and env_vars = ["SIGNFOR_TOKEN"] in that entry' if agent == "codex" else ""
        notes.append(f"No token is written. {title} needs SIGNFOR_TOKEN in its environment{passing}.")
    return [*notes, _NEXT[agent]] if agent in _NEXT else notes


def _lines(result: Any) -> list[str]:
    before, after, file = result["before"], result["after"], result["file"]
    if before == after:
        state = f"already has the MCP server {NAME}: {after}" if after else f"has no MCP server {NAME}."
        return [f"Unchanged: {file} {state}", *result["notes"]]
    return [
        f"{'Changed' if result['changed'] else 'Would change'}: {file}, MCP server {NAME}",
        *(f"  {sign} {line}" for sign, line in (("-", before), ("+", after)) if line),
        *result["notes"],
    ]
