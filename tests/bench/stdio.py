"""The least of an MCP client, so that the time measured is the server's."""

import itertools
import json
import subprocess

from tests.support import SIGNFOR


class McpPipe:
    def __init__(self, rig, name):
        self._server = rig.spawn(SIGNFOR, "mcp", "--as", name, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ids = itertools.count()
        client = {"name": "bench", "version": "0"}
        self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self._write({"method": "notifications/initialized"})

    def _write(self, message):
        self._server.stdin.write(json.dumps({"jsonrpc": "2.0"} | message).encode() + b"\n")
        self._server.stdin.flush()

    def _request(self, method, **params):
        self._write({"id": next(self._ids), "method": method, "params": params})
        return json.loads(self._server.stdout.readline())["result"]

    def call(self, tool, **arguments):
        result = self._request("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), result
        return json.loads(result["content"][0]["text"])
