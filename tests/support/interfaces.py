"""One peer's calls through each interface. All return the API's JSON, errors too, and wait only if told."""

import json

import msgspec

from signfor import Delegation, Report, SignforError


class Cli:
    def __init__(self, rig, name):
        self.rig, self.name = rig, name

    def _run(self, *words, **options):
        for option, value in options.items():
            for item in value if isinstance(value, list) else [] if value is None else [value]:
                words += (f"--{option.replace('_', '-')}={item}",)
        return self.rig.cli(*words, "--json", "--as", self.name).json

    def send(self, to, body, **options):
        return self._run("send", to, body, wait=0, **options)

    def ask(self, to, body, wait=0, reply_within=None, **terms):
        return self._run("ask", to, body, wait=wait, deadline=reply_within, **terms)

    def reply(self, message_id, body, **report):
        return self._run("reply", message_id, body, wait=0, **report)

    def gather(self, *ids, **options):
        return self._run("gather", *ids, **options)

    def complete(self, message_id, evidence):
        return self._run("complete", message_id, evidence=evidence)

    def broadcast(self, body, groups=None, wait=0, **options):
        return self._run("broadcast", body, group=groups, wait=wait, **options)

    def resend(self, message_id, **options):
        return self._run("resend", message_id, wait=0, **options)

    def release(self, message_id):
        return self._run("release", message_id)


class Http:
    def __init__(self, rig, name):
        self.rig, self.headers = rig, {"Signfor-Caller": json.dumps({"name": name})}

    def _post(self, path, body, **query):
        return self.rig.post(f"/v1/{path}", body, headers=self.headers, **query).json

    def send(self, to, body, **options):
        return self._post("messages", {"to": to, "body": body} | options)

    def ask(self, to, body, wait=0, reply_within=None, **terms):
        request = {"to": to, "body": body, "reply_within": reply_within, "delegation": terms}
        return self._post("messages", request, wait=wait, until="replied")

    def reply(self, message_id, body, **report):
        return self._post("messages", {"in_reply_to": message_id, "body": body, "report": report or None})

    def gather(self, *ids, **options):
        return self._post("gather", {"ids": ids} | options)

    def complete(self, message_id, evidence):
        return self._post(f"messages/{message_id}/complete", {"evidence": evidence})

    def broadcast(self, body, wait=0, **options):
        return self._post("broadcasts", {"message": {"body": body}} | options, wait=wait)

    def resend(self, message_id, **options):
        return self._post(f"messages/{message_id}/resend", options)

    def release(self, message_id):
        return self._post(f"messages/{message_id}/release", {})


class Python:
    def __init__(self, rig, name):
        self.client = rig.cleanup.enter_context(rig.client(name))

    def __getattr__(self, method):
        def call(*args, **options):
            try:
                return json.loads(msgspec.json.encode(getattr(self.client, method)(*args, **options)))
            except SignforError as error:
                return error.as_json()

        return call

    def send(self, to, body, **options):
        return self.__getattr__("send")(to, body, wait=0, **options)

    def ask(self, to, body, wait=0, reply_within=None, **terms):
        options = {"wait": wait, "reply_within": reply_within, "delegation": Delegation(**terms)}
        return self.__getattr__("ask")(to, body, **options)

    def reply(self, message_id, body, **report):
        return self.__getattr__("reply")(
            message_id, body, wait=0, report=Report(**report) if report else None
        )

    def broadcast(self, body, wait=0, **options):
        return self.__getattr__("broadcast")(body, wait=wait, **options)


class Mcp:
    def __init__(self, rig, name):
        from tests.support.mcp_session import McpSession  # The SDK takes a second to load.

        self.answer = McpSession(rig, "--as", name).answer

    def send(self, to, body, **options):
        return self.answer("send", to=to, body=body, wait=0, **options)

    def ask(self, to, body, wait=0, **options):
        return self.answer("ask", to=to, body=body, wait=wait, **options)

    def reply(self, message_id, body, **report):
        return self.answer("reply", message_id=message_id, body=body, wait=0, **report)

    def gather(self, *ids, **options):
        return self.answer("gather", message_ids=ids, **options)

    def complete(self, message_id, evidence):
        return self.answer("complete", message_id=message_id, evidence=evidence)


OPERATORS = [Cli, Http, Python]
EVERY = [*OPERATORS, Mcp]


def code(answer):
    """The code of an answer that must be an error."""
    return answer["error"]["code"]
