"""One kind of error, with a stable code: what happened, what follows, and what to do."""

# Each code's HTTP status and exit code. Any other code is bad input: 400 and 2.
_CODES = {
    "unknown_address": (404, 3),
    "ambiguous_address": (409, 3),
    "missing_reply_address": (400, 3),
    "unknown_identity": (400, 3),
    "ambiguous_identity": (409, 3),
    "unknown_message": (404, 3),
    "ambiguous_id": (409, 3),
    "not_found": (404, 3),
    "method_not_allowed": (405, 2),
    "unauthorized": (401, 2),
    "forbidden": (403, 2),
    "upload_stalled": (408, 4),
    "id_conflict": (409, 2),
    "too_late": (409, 2),
    "conflict": (409, 2),
    "too_large": (413, 2),
    "unsupported_media_type": (415, 2),
    "backlog_full": (429, 4),
    "overloaded": (503, 4),
    "store_unavailable": (503, 4),
    "agent_unreadable": (503, 4),
    "no_broker": (503, 4),
    "blocked_by_sandbox": (503, 4),
    "outcome_unknown": (504, 10),
    "internal": (500, 70),
    "io_failed": (500, 70),
}


class SignforError(Exception):
    def __init__(self, code: str, fact: str, consequence: str, action: str) -> None:
        super().__init__(code, fact, consequence, action)
        self.code = code
        self.fact = fact
        self.consequence = consequence
        self.action = action

    def __str__(self) -> str:
        return f"{self.fact} {self.consequence} {self.action}"

    @property
    def http_status(self) -> int:
        return _CODES.get(self.code, (400, 2))[0]

    @property
    def exit_code(self) -> int:
        return _CODES.get(self.code, (400, 2))[1]

    def as_json(self) -> dict[str, dict[str, str]]:
        return {"error": {name: getattr(self, name) for name in ("code", "fact", "consequence", "action")}}


class NoBroker(SignforError):
    """Nothing listens, so nothing was sent."""

    def __init__(self, where: str, why: str) -> None:
        super().__init__(
            "no_broker",
            f"No broker is running at {where} ({why}).",
            "The request was not sent, and nothing was stored.",
            "Start one with `signfor up`.",
        )


class BlockedBySandbox(SignforError):
    """This process may not connect. The broker may well be running."""

    def __init__(self, where: str) -> None:
        super().__init__(
            "blocked_by_sandbox",
            f"This process is blocked from connecting to {where}, as in an agent's sandbox.",
            "The request was not sent. Another broker would not help.",
            "Use the signfor MCP tools, which run outside the sandbox (`signfor setup codex` adds them).",
        )


class OutcomeUnknown(SignforError):
    """The request left and no answer came."""

    message_id: str | None = None

    def __init__(self, why: str) -> None:
        super().__init__(
            "outcome_unknown",
            f"The broker did not answer: {why}.",
            "The request may have been carried out.",
            "Check its status before you repeat it.",
        )

    @classmethod
    def about(cls, message_id: str, cause: SignforError) -> "OutcomeUnknown":
        """The same for a send, whose id settles the question."""
        error = cls("")
        error.message_id, error.fact = message_id, cause.fact
        error.consequence = f"Message {message_id} may be stored."
        error.action = (
            f"Check `signfor status {message_id}` first; sending again with the same id cannot double it."
        )
        return error


def bad_input(fact: str, action: str, code: str = "bad_request") -> SignforError:
    return SignforError(code, fact, "Nothing was stored or changed.", action)


def not_utf8() -> SignforError:
    return bad_input("An argument is not valid UTF-8 text.", "Convert it to UTF-8.")


def overloaded(fact: str, action: str = "Retry in a moment.") -> SignforError:
    return bad_input(fact, action, "overloaded")


def connect_error(error: OSError, where: str) -> SignforError:
    if isinstance(error, PermissionError):
        return BlockedBySandbox(where)
    failure = NoBroker(where, error.strerror or str(error) or "no answer")
    if type(error).__module__ == "ssl":
        failure.fact = f"TLS with {where} failed ({error.strerror})."
        failure.action = "Check https:// or http:// in SIGNFOR_URL, and name a private CA in SIGNFOR_CA."
    return failure
