"""`signfor mcp`: the tools on stdio. It runs outside the agent's sandbox, so it always acts confined."""

from importlib.metadata import version
from typing import Any

import msgspec
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from signfor.client import AsyncClient
from signfor.errors import SignforError, bad_input
from signfor.guidance import GUIDE
from signfor.mcp_tools import TOOLS, Json, Tool

# An agent passes on the variables of any agent that it was started from. By the start of the name that
# an MCP client gives itself: the fields of `wire.Caller` that would then name the wrong agent.
_INHERITED = {
    "claude-code": ("codex_thread", "opencode_pid"),
    "codex": ("claude_socket", "codex_thread", "opencode_pid", "tmux", "tmux_pane"),
    "gemini-cli": ("claude_socket", "codex_thread", "opencode_pid"),
    "opencode": ("claude_socket", "codex_thread"),
}


class Callers:
    """A client with open connections for each caller. The broker identifies it anew on each call."""

    def __init__(self, name: str | None) -> None:
        self._name = name
        self._clients: dict[tuple[str, str], AsyncClient] = {}

    def client(self, context: ServerRequestContext[Any]) -> AsyncClient:
        thread = str((context.meta or {}).get("threadId") or "")
        greeting = context.session.client_params
        program = "codex" if thread else greeting.client_info.name if greeting else ""
        if (program, thread) not in self._clients:
            inherited = next(
                (fields for start, fields in _INHERITED.items() if program.startswith(start)), ()
            )
            caller = dict.fromkeys(inherited, "") | ({"codex_thread": thread} if thread else {})
            self._clients[program, thread] = AsyncClient(self._name, caller={**caller, "confined": True})
        return self._clients[program, thread]

    async def aclose(self) -> None:
        for client in self._clients.values():
            await client.aclose()


def _describe(name: str, tool: type[Tool]) -> types.Tool:
    schema = msgspec.json.schema(tool)["$defs"][tool.__name__]
    del schema["title"]
    for field in schema["properties"].values():
        if "enum" in field:
            field["type"] = "string"  # Gemini's API refuses an enum that has no type.
    return types.Tool(
        name=name,
        description=" ".join(schema.pop("description").split()),
        input_schema=schema,
        # Evidence is only ever added, and the rig's peers are all that a tool can reach.
        annotations=types.ToolAnnotations(
            read_only_hint=tool.read_only,
            idempotent_hint=tool.idempotent,
            destructive_hint=False,
            open_world_hint=False,
        ),
    )


def _parse(params: types.CallToolRequestParams) -> Tool:
    if params.name not in TOOLS:
        raise bad_input(f"No tool is named {params.name!r}.", f"Use one of: {', '.join(TOOLS)}.")
    # Models write null for what they mean to leave out, and numbers as text.
    arguments = {name: value for name, value in (params.arguments or {}).items() if value is not None}
    try:
        return msgspec.convert(arguments, TOOLS[params.name], strict=False)
    except msgspec.ValidationError as error:
        raise bad_input(
            f"The arguments are not valid: {str(error)[:300]}.", "See the tool's schema."
        ) from None


def _result(answer: Json, *, failed: bool = False) -> types.CallToolResult:
    text = types.TextContent(text=msgspec.json.encode(answer).decode())
    return types.CallToolResult(content=[text], structured_content=answer, is_error=failed)


async def serve(name: str | None) -> None:
    """Serve until stdin ends. The broker need not run yet: each call finds it, or says that it did not."""
    callers = Callers(name)
    listed = types.ListToolsResult(tools=[_describe(*entry) for entry in TOOLS.items()])

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        return listed

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            return _result(await _parse(params).run(callers.client(context)))
        except SignforError as error:
            return _result(error.as_json(), failed=True)

    server = Server(
        "signfor",
        version=version("signfor"),
        instructions=GUIDE,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    try:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())
    finally:
        await callers.aclose()
