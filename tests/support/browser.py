"""Real Chromium, in a rig's scratch environment."""

import contextlib

from playwright.sync_api import expect, sync_playwright

from tests.support import need
from tests.support.rig import PATIENCE, Rig


@contextlib.contextmanager
def chromium():
    program = need("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    with Rig() as scratch, sync_playwright() as playwright:
        # No name resolves, so neither the page nor the browser can reach beyond loopback.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program, env=scratch.env, args=[offline])
        yield browser
        browser.close()
