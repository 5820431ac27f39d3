"""Where each agent keeps its MCP servers, and how signfor's entry gets in and out."""

import os
import shutil
import subprocess
import tempfile
import tomllib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from signfor import jsonc
from signfor.errors import SignforError, bad_input

NAME = "signfor"
Entry = dict[str, Any]
_PATIENCE = 120


def _folder(variable: str, default: str = "") -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)


class AgentConfig(ABC):
    title: str
    table: str
    """The key under which the file lists MCP servers."""
    variables_key = "env"

    @property
    @abstractmethod
    def path(self) -> Path: ...

    @abstractmethod
    def add(self, command: list[str], variables: dict[str, str]) -> None:
        """Add the entry, or replace the one that is there."""

    @abstractmethod
    def remove(self) -> None: ...

    def entry_for(self, command: list[str], variables: dict[str, str]) -> Entry:
        return {"command": command[0], "args": command[1:], "env": variables}

    def command_in(self, entry: Entry) -> list[str]:
        parts = entry.get("command", []), entry.get("args", [])
        return [str(word) for part in parts for word in (part if isinstance(part, list) else [part])]

    def entry(self) -> Entry | None:
        return self._entry_in(self.path)

    def _parse(self, text: str) -> Any:
        return jsonc.loads(text)

    def _entry_in(self, path: Path) -> Entry | None:
        try:
            text = _text_of(path)
            found = self._parse(text) if text.strip() else {}
        except (OSError, ValueError) as error:
            why = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise bad_input(f"{path} cannot be read: {why}.", "Correct it first.", "bad_config") from None
        entry = found
        for key in self.table, NAME, self.variables_key, "":
            if not isinstance(entry, dict):
                raise bad_input(
                    f"{path} does not list MCP servers as {self.title} does.",
                    "Correct it first.",
                    "bad_config",
                )
            entry = entry.get(key, {})
        return found.get(self.table, {}).get(NAME)  # type: ignore[no-any-return]


def _text_of(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig") if path.exists() else ""


def _run(*argv: str) -> None:
    if not shutil.which(argv[0]):
        raise bad_input(f"`{argv[0]}` is not on the PATH.", "Install it, or add its folder to the PATH.")
    try:
        done = subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PATIENCE,
        )
        failure = done.returncode and (
            done.stderr.strip() or done.stdout.strip() or f"exit {done.returncode}"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        failure = str(error)
    if failure:
        raise SignforError(
            "setup_failed",
            f"`{' '.join(argv[:3])}` failed: {failure[-500:]}.",
            "The change was not completed.",
            "Remove the cause, and run this again.",
        )


def _options(variables: dict[str, str]) -> list[str]:
    return [word for name, value in variables.items() for word in ("--env", f"{name}={value}")]


class Claude(AgentConfig):
    title, table = "Claude Code", "mcpServers"

    @property
    def path(self) -> Path:
        return _folder("CLAUDE_CONFIG_DIR") / ".claude.json"

    def entry_for(self, command: list[str], variables: dict[str, str]) -> Entry:
        return {"type": "stdio"} | super().entry_for(command, variables)

    def add(self, command: list[str], variables: dict[str, str]) -> None:
        if self.entry() is not None:
            self.remove()
        _run("claude", "mcp", "add", "--scope", "user", NAME, *_options(variables), "--", *command)

    def remove(self) -> None:
        _run("claude", "mcp", "remove", "--scope", "user", NAME)


class Codex(AgentConfig):
    title, table = "Codex", "mcp_servers"

    @property
    def path(self) -> Path:
        return _folder("CODEX_HOME", ".codex") / "config.toml"

    def _parse(self, text: str) -> Any:
        return tomllib.loads(text)

    def add(self, command: list[str], variables: dict[str, str]) -> None:
        _run("codex", "mcp", "add", NAME, *_options(variables), "--", *command)

    def remove(self) -> None:
        _run("codex", "mcp", "remove", NAME)


class _EditedInPlace(AgentConfig):
    def add(self, command: list[str], variables: dict[str, str]) -> None:
        text, place = _text_of(self.path), (self.table, NAME)
        if self.entry() is not None:
            text = jsonc.removed(text, place)
        self._write(jsonc.added(text if text.strip() else "{}\n", place, self.entry_for(command, variables)))

    def remove(self) -> None:
        self._write(jsonc.removed(_text_of(self.path), (self.table, NAME)))

    def _write(self, text: str) -> None:
        """All or nothing, with the file's mode, and through a link, as into a folder of dotfiles."""
        path = self.path.resolve()
        if path.exists() and not os.access(path, os.W_OK):
            raise bad_input(f"{path} is read-only.", "Make it writable first.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as folder:
                with (draft := Path(folder, path.name)).open("wb") as file:
                    file.write(text.encode())
                    file.flush()
                    os.fsync(file.fileno())
                if path.exists():
                    shutil.copymode(path, draft)
                draft.replace(path)
        except OSError as error:
            raise bad_input(f"{path} cannot be written: {error.strerror}.", "Check its folder.") from None


class Gemini(_EditedInPlace):
    """`gemini mcp add` and `remove` would write out the secret behind each $VARIABLE of other servers."""

    title, table = "Gemini CLI", "mcpServers"

    @property
    def path(self) -> Path:
        return _folder("GEMINI_CLI_HOME") / ".gemini/settings.json"


class OpenCode(_EditedInPlace):
    """It has no command that removes a server."""

    title, table, variables_key = "OpenCode", "mcp", "environment"

    @property
    def path(self) -> Path:
        """It merges these files, and a later one wins."""
        folder = _folder("XDG_CONFIG_HOME", ".config") / "opencode"
        usual = folder / "opencode.json"
        files = [path for path in (folder / "config.json", usual, folder / "opencode.jsonc") if path.exists()]
        return ([path for path in files if self._entry_in(path) is not None] or files or [usual])[-1]

    def entry_for(self, command: list[str], variables: dict[str, str]) -> Entry:
        return {"type": "local", "command": command, "environment": variables}


AGENTS: dict[str, AgentConfig] = {
    "claude": Claude(),
    "codex": Codex(),
    "gemini": Gemini(),
    "opencode": OpenCode(),
}
