import unicodedata

import pytest

from signfor_broker.search import PART
from tests.support import Rig, eventually, ids
from tests.support.history import HOUR, History, query

BODIES = {
    "plain": "The nightly build failed on the parser",
    "code": 'call parse_config("a.toml") in src/loader.py; see ERR-4012',
    "apart": "config is hard to parse",
    "chinese": "请检查数据库迁移脚本",
    "japanese": "テストが失敗しましたretry後",
    "korean": "데이터베이스를 확인하세요",
    "thai": "กรุณาตรวจสอบฐานข้อมูล",
    "hindi": "परीक्षण विफल रहा",
    "accents": unicodedata.normalize("NFD", "Le CAFÉ de la Straße, ПРИВЕТ"),
    "syntax": "this OR that NOT near",
    "odd": "before\0after done🔥now",
}


@pytest.fixture(scope="module")
def library():
    with Rig() as rig:
        rig.start().register("qa")
        for body in BODIES.values():
            rig.send("qa", body)
        yield rig


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("nightly PARSER", ["plain"]),
        ("nightly loader", []),
        ("pars", ["apart", "code", "plain"]),
        ("parse_config", ["code"]),
        ("src/loader.py", ["code"]),
        ("err-4012", ["code"]),
        ("迁移", ["chinese"]),
        ("库", ["chinese"]),
        ("移迁", []),
        ("失敗 retry", ["japanese"]),
        ("ﾃｽﾄ", ["japanese"]),
        ("베이스", ["korean"]),
        ("ข้อมูล", ["thai"]),
        ("विफल", ["hindi"]),
        ("cafe STRASSE привет", ["accents"]),
        ("after 🔥", ["odd"]),
        ("OR", ["syntax"]),
        ("nightly OR loader", []),
        ("nightly NOT loader", []),
        ("NEAR(this that)", []),
        ("words:nightly", []),
        ('"nightly -build* ^failed ( \0', ["plain"]),
        ("'; DROP TABLE messages; --", []),
    ],
)
def test_words_are_found_in_any_script_and_are_never_syntax(library, words, expected):
    page = library.get("/v1/search", q=words).ok()
    assert [item["body"] for item in page["items"]] == [BODIES[name] for name in expected]
    assert (page["total"], page["unindexed"]) == (len(expected), 0)


@pytest.mark.parametrize("words", ["", "  ", '"*"'])
def test_a_search_with_no_word_is_refused(library, words):
    library.get("/v1/search", q=words).error(400)


def test_only_a_search_indexes_and_it_sees_the_latest_send(team):
    team.send("qa", "first needle")
    assert query(team, "SELECT * FROM search_parts") == []
    assert team.get("/v1/search", q="needle").ok()["total"] == 1
    indexed = query(team, "SELECT * FROM search_parts")
    team.send("qa", "second needle")
    assert query(team, "SELECT * FROM search_parts") == indexed
    assert team.restart().get("/v1/search", q="needle").ok()["total"] == 2


def test_pages_run_through_every_part_newest_first(bare_rig):
    with History(bare_rig) as past:
        stored = past.add(2 * PART + 9, age=HOUR, body=lambda n: "hay" if n % 1024 != 1023 else "needle")
    rig = bare_rig.start()
    eventually(lambda: not rig.get("/v1/search", q="needle").ok()["unindexed"])
    found, more = [], {}
    while more is not None:
        page = rig.get("/v1/search", q="needle", limit=5, **more).ok()
        found += ids(page["items"])
        more = page["next_cursor"] and {"cursor": page["next_cursor"]}
    assert found == stored[1023::1024][::-1]
    assert page["total"] == 32
    assert rig.get("/v1/search", q="hay").ok()["total"] == len(stored) - 32


def test_the_cli_shows_the_match_and_nothing_that_acts_on_a_terminal(team):
    message_id = team.send("qa", "hay " * 500 + "a needle \x1b[2J\nhere " + "hay " * 500)["message_id"]
    result = team.cli("search", "needle")
    assert result.code == 0 and message_id in result.out and "a needle ␛[2J here" in result.out
    assert len(result.out) < 400
    assert team.cli("search", "thimble").out == "No message matches.\n"
