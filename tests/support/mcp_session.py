"""`signfor mcp` behind the official SDK's client, with blocking calls.

qa = McpSession(rig, "--as", "qa")
qa.call("send", to="lead", body="green")["message_id"]
"""

import json
from functools import partial

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types

from tests.support.rig import SIGNFOR


class McpSession:
    """`program` is the name that the client gives itself. The server ends when the rig closes."""

    def __init__(self, rig, *args, env=None, program="test", **options):
        server = StdioServerParameters(
            command=SIGNFOR, args=["mcp", *args], env=rig.env | (env or {}), cwd=rig.home
        )
        client = Client(server, client_info=types.Implementation(name=program, version="1"), **options)
        self._portal = rig.cleanup.enter_context(start_blocking_portal())
        self.client = rig.cleanup.enter_context(self._portal.wrap_async_context_manager(client))

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def start(self, tool, /, meta=None, **arguments):
        """A future of the SDK's result."""
        return self._portal.start_task_soon(partial(self.client.call_tool, tool, arguments, meta=meta))

    def answer(self, tool, /, **arguments):
        """The JSON that the model reads, be it an error or not."""
        result = self.start(tool, **arguments).result(120)
        answer = json.loads(result.content[0].text)
        assert answer == result.structured_content
        assert result.is_error == ("error" in answer)
        return answer

    def call(self, tool, /, **arguments):
        answer = self.answer(tool, **arguments)
        assert "error" not in answer, answer
        return answer

    def refusal(self, tool, /, **arguments):
        """The code of a call that must fail."""
        return self.answer(tool, **arguments)["error"]["code"]
