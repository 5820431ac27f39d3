"""The live page: its link, its static files and the figures for its charts."""

from importlib.resources import files
from pathlib import PurePath

from aiohttp import web

from signfor.errors import bad_input
from signfor.wire import PageEntry, PageLink, PageToken, Trends, TrendsQuery
from signfor_broker import trends
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.api.visits import CODE_LIFE

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@endpoint("POST", "/v1/page")
async def page_link(call: Call) -> PageLink:
    """A link that opens the page once. A caller on the unix socket gets a loopback listener for it."""
    origin = None if call.server.came_by_tcp(call.request) else await call.server.loopback_url()
    key, code = call.server.visits.invite()
    return PageLink(origin, f"/page/{key}/index.html#{code}", CODE_LIFE)


@endpoint("GET", "/page/{key}/{name}", "public", media_type="text/html")
async def page_file(call: Call, key: str, name: str) -> web.Response:
    """A static file of the page. The key from its link stands in for the token."""
    call.server.visits.require(key)
    for file in (files("signfor_broker") / "page").iterdir():
        if file.name == name and (kind := _TYPES.get(PurePath(name).suffix)):
            return web.Response(body=file.read_bytes(), content_type=kind, charset="utf-8", headers=_HEADERS)
    raise bad_input("The page has no such file.", "Run `signfor ui`.", "not_found")


@endpoint("POST", "/page/{key}/enter", "public")
async def page_enter(call: Call, key: str, body: PageEntry) -> PageToken:
    """Trade the code from the page's link for a token that is good for the page alone."""
    return PageToken(call.server.visits.enter(key, body.code))


@endpoint("GET", "/v1/trends")
async def page_trends(call: Call, query: TrendsQuery) -> Trends:
    """Verified rate and time to proof over the last `span` seconds, and the audit by reason and age."""
    return await trends.trends(call.broker.store, query.span)
