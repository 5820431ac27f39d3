"""Requests generated from the broker's own OpenAPI document, valid and not: no 500, no answer outside it.

For a longer, random run: FUZZ_EXAMPLES=500 make test ARGS=tests/test_api_fuzz.py
"""

import os
from collections import Counter
from contextlib import suppress

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support import Rig
from tests.support.learning import rule_file

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
LEFT_OUT = {"/v1/broker/stop", "/v1/events"}  # One ends the broker, and the other never ends.
ID_FIELDS = {"id", "in_reply_to", "supersedes", "thread_id", "ids", "message_ids"}
NAME_FIELDS = {"name", "to", "sender", "reply_to", "peer", "target", "acting_as", "groups"}


@pytest.fixture(scope="module")
def rig():
    with Rig() as rig:
        yield rig.start(listen=True)


def real_values(rig):
    """Made-up ids and names are all unknown, so some are swapped for real ones."""
    for name in "lead", "qa":
        rig.register(name, groups=[name])
    sent = [rig.send("qa", "run the suite", sender="lead", window=w)["message_id"] for w in (0.001, 60)]
    rig.wait_for(sent[0], reason="accepted_unverified")
    rule = rule_file(sent[:1], name="qa", condition={"reason": "accepted_unverified"})
    rig.post("/v1/rules", {"toml": rule})
    return dict.fromkeys(ID_FIELDS, sent) | dict.fromkeys(NAME_FIELDS, ("qa", "lead")) | {"toml": [rule]}


def confine(rig, fields, real, chance):
    """Keep every path inside the scratch folder, and every wait short."""
    for key, value in list(fields.items()) if isinstance(fields, dict) else ():
        if key in ("path", "tmux_socket") and isinstance(value, str):
            fields[key] = f"{rig.tmp}/x{value.replace('/', '_')}"
        elif key == "address" and isinstance(value, str):
            fields[key] = chance.choice(["", "claude:", "codex:", "tmux:"]) + value.replace("/", "_")
        elif key == "wait":
            for given_wait in value if isinstance(value, list) else [value]:
                with suppress(TypeError, ValueError, OverflowError):
                    if 0 < float(given_wait) <= 3600:
                        fields[key] = 0.001
        elif key in real and chance.random() < 0.8:
            chosen = chance.choice(real[key])
            fields[key] = [chosen] if isinstance(value, list) else chosen if isinstance(value, str) else value
        else:
            for part in value if isinstance(value, list) else [value]:
                confine(rig, part, real, chance)


def test_no_request_gets_a_500_or_an_answer_outside_the_schema(rig):
    document = rig.get("/openapi.json").ok()
    schema = schemathesis.openapi.from_dict(document)
    operations = [
        schema[path][method]
        for path, methods in document["paths"].items()
        for method in methods
        if path not in LEFT_OUT
    ]
    statuses = {operation.label: Counter() for operation in operations}
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        for operation in operations:
            for mode in schemathesis.GenerationMode:
                explore(rig, session, operation, mode, statuses[operation.label])
    succeeded = [label for label, seen in statuses.items() if seen[200] or seen[201]]
    print(f"{sum(seen.total() for seen in statuses.values())} requests to {len(operations)} operations")
    assert all(statuses.values()) and len(succeeded) >= len(operations) * 2 / 3, statuses


def explore(rig, session, operation, mode, statuses):
    if mode.is_negative and not (operation.body or operation.query):
        return
    real = real_values(rig)

    @settings(
        max_examples=EXAMPLES or 12,
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode), st.randoms(use_true_random=True))
    def attempt(case, chance):
        if operation.path == "/v1/gather" and isinstance(case.body, dict) and case.body.get("wait") is None:
            case.body["wait"] = 0
        for fields in case.path_parameters, case.query, case.body:
            confine(rig, fields, real, chance)
        caller = chance.choice(["{}", "{}", '{"name": "lead"}', '{"name": "qa", "confined": true}'])
        headers = {"Authorization": f"Bearer {rig.token}", "Signfor-Caller": caller}
        response = case.call(base_url=rig.url, session=session, headers=headers, timeout=60)
        statuses[response.status_code] += 1
        assert response.status_code < 500, f"{case.as_curl_command()}\n{response.text}\n{rig.log[-2000:]}"
        case.validate_response(response, checks=[content_type_conformance, response_schema_conformance])

    attempt()
