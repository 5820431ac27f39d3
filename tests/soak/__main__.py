"""A million messages between 200 peers, then a thousand kills. Any broken promise ends it with an error."""

import argparse
import logging
import random
import time
from functools import partial

from tests.soak import decay, kills

say = partial(print, flush=True)


def report(title, run):
    say(title)
    started = time.monotonic()
    for state, count in sorted(run().items()):
        say(f"{count:>9}  {', '.join(state)}")
    say(f"Nothing lost, doubled or falsely claimed, in {time.monotonic() - started:.0f} s.\n")


parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--messages", type=int, default=1_000_000, help="0 leaves that part out")
parser.add_argument("--kills", type=int, default=1000, help="0 leaves that part out")
parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
args = parser.parse_args()
# The fake agents' servers would report each answer that a kill cuts off.
logging.getLogger("aiohttp.server").addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], ConnectionError))
)
if args.messages:
    report(f"{decay.PEERS} peers, seed {args.seed}", partial(decay.run, args.messages, args.seed, say))
if args.kills:
    report(f"{args.kills} kills, seed {args.seed}", partial(kills.run, args.kills, args.seed))
