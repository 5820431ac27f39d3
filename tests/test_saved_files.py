"""Files and arguments as people save and type them: the same result, or an error with the cause."""

import json
import os

import pytest

from tests.support import SIGNFOR

TEXT = "Prüfe 日本語 und 👩‍🔧.\n\n\tindented  \n"
LATIN_1 = os.fsdecode("café".encode("latin-1"))


@pytest.mark.parametrize("by_stdin", [False, True])
def test_a_message_is_the_same_with_any_line_ends_and_a_bom(team, by_stdin):
    path = team.tmp / "Nachricht für qa.md"
    for line_end in "\n", "\r\n", "\r":
        for encoding in "utf-8", "utf-8-sig":
            path.write_bytes(TEXT.replace("\n", line_end).encode(encoding))
            source = ["-"] if by_stdin else ["--file", path]
            assert team.cli("send", "qa", *source, input=path.read_bytes(), env={"LANG": "C"}).code == 0
    assert [item["body"] for item in team.inbox("qa")] == [TEXT] * 6


def test_a_message_in_another_encoding_is_named_and_not_guessed(team):
    for encoding in "utf-16", "utf-16-le", "cp1252", "utf-32":
        result = team.cli("send", "qa", "-", input="Run the café suite".encode(encoding))
        assert result.code == 2 and "UTF-8" in result.err
    assert team.messages() == []


def test_a_request_from_a_file_with_a_bom_and_crlf_is_taken(team):
    saved = json.dumps({"to": "qa", "body": TEXT}, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    team.post("/v1/messages", saved.encode("utf-8-sig")).ok()
    assert "UTF-8" in team.post("/v1/messages", saved.encode("utf-16")).error(400)["fact"]
    assert [item["body"] for item in team.inbox("qa")] == [TEXT]


def test_a_token_file_with_a_bom_and_crlf_works_for_the_broker_and_the_client(bare_rig):
    saved = "\ufeffchosen-by-the-operator\r\n"
    (bare_rig.folder("signfor") / "token").write_bytes(saved.encode())
    rig = bare_rig.start(listen=True)
    assert rig.cli("list", env={"SIGNFOR_URL": f"{rig.url}\r", "SIGNFOR_TOKEN": saved}).code == 0


@pytest.mark.parametrize("name", ["config.toml", "token"])
def test_a_file_that_is_not_utf8_is_named_and_left_alone(bare_rig, name):
    path, saved = bare_rig.folder("signfor") / name, "window = 5".encode("utf-16")
    path.write_bytes(saved)
    result = bare_rig.cli("up")
    assert result.code == 2 and str(path) in result.err and "UTF-8" in result.err
    assert path.read_bytes() == saved


def test_an_argument_that_is_not_utf8_is_never_taken_for_another_name(team):
    team.register("caf%3F")
    for arguments in (
        ["register", LATIN_1],
        ["unregister", LATIN_1],
        ["inbox", LATIN_1],
        ["search", LATIN_1],
        ["send", "qa", LATIN_1],
        ["send", "qa", "hi", "--as", LATIN_1],
    ):
        result = team.cli(*arguments)
        assert result.code == 2 and "not valid UTF-8" in result.err, arguments
    assert team.get("/v1/search?q=caf%E9").error(400)
    assert team.get("/v1/peers").ok()["total"] == 4


def test_a_filter_that_is_given_twice_is_an_error_and_not_half_a_list(team):
    assert "twice" in team.get("/v1/messages", to=["qa", "docs"]).error(400)["fact"]


@pytest.mark.broker(listen=True)
def test_a_wrong_url_or_authority_is_named_and_is_not_an_unknown_outcome(rig):
    secure = rig.url.replace("http", "https")
    for variables, code, named in [
        ({"SIGNFOR_URL": f"{rig.url}/é"}, 2, "URL"),
        ({"SIGNFOR_URL": f"{rig.url}/a b"}, 2, "URL"),
        ({"SIGNFOR_URL": secure, "SIGNFOR_CA": str(rig.tmp / "missing.pem")}, 2, "missing.pem"),
        ({"SIGNFOR_URL": secure}, 4, "TLS"),
    ]:
        result = rig.cli("list", env=variables)
        assert (result.code, named in result.err) == (code, True), result


@pytest.mark.parametrize(
    ("redirection", "code", "cause"), [(">/dev/full", 70, "No space"), (">&-", 2, "closed")]
)
def test_output_that_cannot_be_written_is_named_and_acks_nothing(team, redirection, code, cause):
    asked = team.send("qa", "how many?", sender="lead")["message_id"]
    team.send(None, "three", sender="qa", in_reply_to=asked)
    result = team.run("sh", "-c", f'"$0" gather {asked} --as lead {redirection}', SIGNFOR)
    assert (result.code, cause in result.err, "Traceback" in result.err) == (code, True, False)
    assert len(team.inbox("lead")) == 1
