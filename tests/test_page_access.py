"""`signfor ui`, and what its link does and does not open."""

from urllib.parse import urlsplit

import psutil
import pytest

from signfor.errors import SignforError
from signfor_broker.api import visits
from tests.support import eventually


def link(rig, **options):
    url = urlsplit(rig.cli("ui", "--json", **options).json["url"])
    rig.port = url.port
    return url.path, url.path.replace("index.html", "enter"), {"code": url.fragment}


def listeners(rig):
    return [tuple(c.laddr) for c in psutil.Process(rig.broker.pid).net_connections() if c.status == "LISTEN"]


def test_one_loopback_listener_opens_when_it_is_first_asked_for(rig):
    assert listeners(rig) == []
    link(rig)
    link(rig)
    assert listeners(rig) == [("127.0.0.1", rig.port)]


def test_nothing_is_served_without_the_link_and_its_code_works_once(rig):
    page, enter, code = link(rig)
    for path in "/", "/page/guess/index.html", "/v1/audit", "/v1/trends", "/v1/events", "/metrics":
        rig.get(path, tcp=True).error(401)
    rig.post("/v1/page", tcp=True).error(401)
    rig.post(enter, {"code": "guess"}, tcp=True).error(401)
    rig.post(enter, code, tcp=True, headers={"Origin": "http://other.example"}).error(403)
    rig.get(page.replace("index.html", "..%2Fconfig.py"), tcp=True).error(404)
    for secret in code["code"], page.split("/")[2], "":
        rig.get("/v1/audit", tcp=True, headers={"Authorization": f"Bearer {secret}"}).error(401)
    assert rig.post(enter, code, tcp=True).ok()["token"]
    rig.post(enter, code, tcp=True).error(401)


def test_the_pages_token_is_not_the_operators_and_does_only_what_the_page_does(team):
    _, enter, code = link(team)
    token = team.post(enter, code, tcp=True).ok()["token"]
    as_page = {"tcp": True, "headers": {"Authorization": f"Bearer {token}"}}
    assert token != team.token and team.get("/v1/audit", **as_page).ok()["total"] == 0
    for path in "messages", "backup", "tokens", "page", "broker/stop", "messages/0/redact":
        team.post(f"/v1/{path}", **as_page).error(401)
    assert not any(secret in team.log for secret in (token, code["code"], team.token))


def test_an_unused_link_expires(monkeypatch):
    monkeypatch.setattr(visits, "CODE_LIFE", -1)
    known = visits.Visits()
    with pytest.raises(SignforError, match="expired"):
        known.enter(*known.invite())


def test_the_browser_is_started_with_a_link_that_lacks_the_operators_token(rig):
    browser, opened = rig.root / "browser", rig.root / "opened"
    browser.write_text(f'#!/bin/sh\necho "$@" >> {opened}\n')
    browser.chmod(0o700)
    assert rig.cli("ui", "--no-open", env={"BROWSER": str(browser)}).code == 0
    printed = rig.cli("ui", env={"BROWSER": str(browser)}).out
    eventually(opened.exists)
    assert opened.read_text().split() == printed.split()[:1]
    assert rig.token not in printed


@pytest.mark.broker(listen=True)
def test_a_remote_operator_gets_the_page_on_the_brokers_own_listener_and_a_peer_does_not(team):
    port = team.port
    page, _, _ = link(team, env={"SIGNFOR_URL": team.url, "SIGNFOR_TOKEN": team.token})
    assert listeners(team) == [("127.0.0.1", port)] and team.get(page, tcp=True).status == 200
    token = team.post("/v1/tokens", {"peer": "qa"}).ok()["token"]
    as_peer = {"tcp": True, "headers": {"Authorization": f"Bearer {token}"}}
    for path in "/v1/page", "/v1/backup", "/v1/messages/0/redact":
        team.post(path, **as_peer).error(403)
    for path in "/v1/search", "/v1/trends", "/metrics":
        team.get(path, **as_peer).error(403)
