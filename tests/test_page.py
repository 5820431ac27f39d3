"""The page, in real Chromium."""

import contextlib
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium
from tests.support.fake_claude import FakeClaude
from tests.support.history import DAY, HOUR, History

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=2</script><b>bold</b> &amp;'


@pytest.fixture
def visit():
    """Opens the page. Afterwards there must have been no script error, CSP report or foreign request."""
    faults = []

    def open_page(rig, url=None, **options):
        url = url or rig.cli("ui", "--json").json["url"]
        origin = url.partition("/page/")[0]
        page = browser.new_page(**options)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(url)
        return page

    # Not shared between tests: Playwright's event loop would be in the way of later async ones.
    with chromium() as browser:
        yield open_page
    assert faults == []


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def row(page, message_id):
    return page.locator(f'[data-id="{message_id}"]')


def search(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def last_evidence(rig, message_id):
    return rig.status(message_id)["evidence"][-1]["observed"]


def test_an_operator_reverifies_one_message_sees_it_change_and_dismisses_another(bare_rig, visit):
    rig = bare_rig
    assert rig.cli("up").code == 0
    page = visit(rig)
    expect(page.locator("h1")).to_have_text("Nothing needs attention")
    bob = FakeClaude(rig, "bob", mode="ignore")
    late, lost = (rig.send("claude:bob", body, window=0.2)["message_id"] for body in ("one", "two"))
    expect(page.locator("h1")).to_have_text("2 messages need attention")
    expect(page.get_by_text("Running, but stopped receiving: claude:bob")).to_be_visible()

    row(page, late).click()
    detail = page.get_by_role("dialog", name="Message", exact=True)
    expect(detail.locator(".statuses")).to_contain_text("accepted_unverified")
    button(detail, "Verify").click()
    expect(detail.get_by_label("Timeline")).to_contain_text("still open")
    bob.transcript.peer_message(bob.received[0].content, bob.received[0].origin)
    bob.transcript.answer()
    expect(detail.locator(".statuses")).to_contain_text("verified_in_thread_history")
    expect(detail.get_by_label("Timeline")).to_contain_text("The model answered")
    button(detail, "Close").click()
    expect(page.locator("h1")).to_have_text("1 message needs attention")

    row(page, lost).click()
    button(detail, "Dismiss").click()
    page.get_by_label("Reason", exact=True).last.fill("told bob in person")
    button(page.locator("#confirm"), "Dismiss").click()
    expect(page.locator("h1")).to_have_text("Nothing needs attention")
    assert "told bob in person" in last_evidence(rig, lost)
    assert len(bob.received) == 2


def test_markup_in_a_body_a_name_a_report_or_a_reason_shows_as_text(team, visit):
    name = "<i onclick=x()>lead"
    message_id = team.send("qa", MARKUP, sender=name, report={"result": MARKUP}, window=0.1)["message_id"]
    team.send("docs", "a \u202e reversed \x1b[2J line", in_reply_to=message_id)
    team.wait_for(message_id, reason="accepted_unverified")
    page = visit(team)
    expect(row(page, message_id)).to_contain_text(f"{name} → qa{MARKUP}")
    team.post(f"/v1/messages/{message_id}/dismiss", {"reason": MARKUP}).ok()
    search(page, message_id[:-3].upper())
    expect(page.get_by_label("Body").locator("pre")).to_have_text(MARKUP)
    expect(page.get_by_label("Body").locator("dl")).to_contain_text(MARKUP)
    expect(page.get_by_label("Timeline")).to_contain_text(MARKUP)
    expect(page.get_by_label("Thread").locator("pre")).to_have_text([MARKUP, "a \\u202e reversed ␛[2J line"])
    expect(page.locator("main img, dialog img, body script, [onclick]")).to_have_count(0)
    expect(page).to_have_title("signfor")
    # Even a mistake in the page's own code could not turn text into markup.
    inject = "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    with contextlib.closing(page.context.browser.new_page()) as unwatched:
        unwatched.goto(page.url)
        assert unwatched.evaluate(inject) == "TypeError"


def test_it_works_by_keyboard_and_live_updates_take_neither_focus_nor_typing(team, visit):
    first, second = (team.send("qa", body, window=0.1)["message_id"] for body in ("one", "two"))
    page = visit(team)
    expect(row(page, second)).to_be_visible()
    for key in "jjk":
        page.keyboard.press(key)
    team.send("docs", "a new group above", window=0.1)
    expect(page.locator("h1")).to_have_text("3 messages need attention")
    expect(row(page, first)).to_be_focused()
    page.keyboard.press("Enter")
    expect(button(page, "Dismiss")).to_be_visible()
    for key in "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    page.keyboard.type("just ")
    team.ack("qa", second)
    expect(page.locator("h1")).to_have_text("2 messages need attention")
    page.keyboard.type("junk/old\n")
    expect(page.locator("h1")).to_have_text("1 message needs attention")
    assert last_evidence(team, first).endswith("just junk/old")
    page.keyboard.press("Escape")
    page.keyboard.type("/two\n")
    expect(row(page, second)).to_be_visible()


def test_a_refused_action_says_why_and_can_be_corrected(team, visit):
    message_id = team.send("qa", "hello", window=0.1)["message_id"]
    team.inbox("qa")
    page = visit(team)
    row(page, message_id).click()
    confirm = page.locator("#confirm")
    button(page, "Cancel").click()
    page.keyboard.type("not needed\n")
    expect(confirm.get_by_role("alert")).to_contain_text("too late")
    button(confirm, "Back").click()
    button(page, "Resend").click()
    confirm.get_by_label("To", exact=True).fill("dosc")
    confirm.get_by_label("Reason").fill("qa is away")
    page.keyboard.press("Enter")
    expect(confirm.get_by_role("alert")).to_contain_text("docs")
    confirm.get_by_label("To", exact=True).fill("docs")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_contain_text("may be a second copy")
    assert [item["resend_of"] for item in team.inbox("docs")] == [message_id]


@pytest.fixture
def busy_rig(bare_rig):
    with History(bare_rig) as past:
        past.add(1100, age=2 * DAY, then=None)
        past.add(90, age=2 * HOUR, after=3, body="a needle")
        past.add(10, age=2 * HOUR, to="docs" * 32, then=None, body="long" * 500)
    bare_rig.start().register("docs" * 32)
    return bare_rig


def test_charts_filters_pages_and_bulk_triage_show_the_brokers_figures(busy_rig, visit):
    page = visit(busy_rig)
    expect(page.get_by_role("region", name="Verified rate")).to_contain_text("90%of 100 messages")
    expect(page.get_by_role("region", name="Time to proof")).to_contain_text("3 smedian")
    expect(page.locator(".bar")).to_have_attribute("title", re.compile("under 1 d: 10, older: 1,100"))
    expect(page.locator(".group .row")).to_have_count(6)
    button(page, "1 hour").click()
    expect(page.get_by_text("No results in this period")).to_be_visible()

    page.get_by_label("Age", exact=True).select_option("86400")
    expect(page.locator(".pager")).to_contain_text("50 of 1,100 messages")
    button(page, "Next").click()
    expect(row(page, busy_rig.audit()["items"][50]["message_id"])).to_be_visible()
    button(page, "Dismiss all").click()
    expect(page.locator("#question")).to_have_text("Dismiss 1,100 messages to qa?")
    page.keyboard.type("from last week\n")
    expect(page.locator("h1")).to_have_text("10 messages need attention")
    page.get_by_label("Age", exact=True).select_option("")
    expect(page.locator(".group .row")).to_have_count(10)

    search(page, "needle")
    expect(page.locator(".pager")).to_contain_text("50 of 90 messages")
    search(page, "thimble")
    expect(page.get_by_text("No message matches")).to_be_visible()
    button(page, "All messages").click()
    expect(page.locator(".pager")).to_contain_text("50 of 1,200 messages")


@pytest.mark.parametrize(("scheme", "width"), [("light", 340), ("dark", 800)])
def test_it_follows_the_colour_scheme_and_fits_a_narrow_window(busy_rig, visit, scheme, width):
    page = visit(busy_rig, color_scheme=scheme, viewport={"width": width, "height": 700})
    page.locator(".row").first.click()
    expect(page.get_by_label("Body")).to_be_visible()
    for part in "html", "#detail", ".messages":
        assert page.locator(part).evaluate("part => part.scrollWidth <= part.clientWidth"), part
    red = int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red > 128) == (scheme == "light")


def test_a_reload_works_a_used_link_shows_nothing_and_a_stopped_broker_is_said(team, visit):
    url = team.cli("ui", "--json").json["url"]
    page = visit(team, url)
    expect(page.get_by_role("region", name="Peers")).to_contain_text("qa")
    assert "#" not in page.url
    page.reload()
    expect(page.get_by_role("region", name="Peers")).to_contain_text("qa")
    second = visit(team, url)
    expect(second.get_by_role("alert")).to_contain_text("signfor ui")
    expect(second.locator("#board")).to_be_empty()
    team.stop()
    expect(page.get_by_role("alert")).to_contain_text("The broker does not answer")
    expect(page.locator("#live")).to_have_text("Offline")
