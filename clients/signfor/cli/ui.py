"""ui: open the live page."""

import os
import sys
import webbrowser
from argparse import ArgumentParser, Namespace

from signfor.cli.broker import Broker
from signfor.cli.output import show
from signfor.durations import format_duration


def add_ui(parser: ArgumentParser) -> None:
    parser.add_argument("--no-open", action="store_true", help="only print the link")


def run_ui(args: Namespace) -> int:
    broker = Broker(args.acting_as)
    link = broker.call("POST", "/v1/page")
    url = (link["origin"] or str(broker.location).rstrip("/")) + link["path"]
    note = f"The link works once, within {format_duration(link['expires_in'])}."
    show(args, link | {"url": url}, lambda _: [url, note])
    # With no display, webbrowser would start a text browser, which cannot run the page.
    graphical = sys.platform == "darwin" or any(map(os.getenv, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if graphical and not (args.no_open or args.json):
        webbrowser.open(url)
    return 0
