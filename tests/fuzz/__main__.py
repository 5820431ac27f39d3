"""python -m tests.fuzz [TARGET…] [--seconds S] [--seed N]

Each target runs in a scratch home. The input of a failure is saved, and `--replay FILE` runs it again.
"""

import argparse
import os
import random
import sys
from importlib import import_module
from pathlib import Path

from tests.support import REPO, Rig

MODULES = {
    "claude": "records",
    "gemini": "records",
    "codex": "records",
    "receipts": "records",
    "screens": "screens",
    "history": "screens",
    "envelopes": "envelopes",
    "link": "link",
}
_READERS = ["signfor_broker.envelope", "signfor_broker.routes", "signfor_broker.link"]
_LONGEST_INPUT = 20_000
_IN_SCRATCH = "--in-scratch"


def fuzz(name, options):
    import atheris

    with atheris.instrument_imports(include=_READERS):
        target = import_module(f"tests.fuzz.{MODULES[name]}").TARGETS[name]
    from tests.fuzz.target import mutate_records, mutate_text

    corpus = Path.home()
    seeds = target.seeds()
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number:03}").write_bytes(seed)
    assert any(map(target.check, seeds)), "no seed gets as far as a claim, so the oracle would check nothing"

    def mutate(data, longest, seed):
        chance = random.Random(seed)
        if chance.random() < (0.2 if target.is_json else 0.7):
            return atheris.Mutate(data, longest)
        return (mutate_records if target.is_json else mutate_text)(data, chance)[:longest]

    if not any(map(os.path.isfile, options)):
        options = [*options, str(corpus)]
    atheris.Setup(
        [name, f"-max_len={_LONGEST_INPUT}", "-timeout=60", *options], target.check, custom_mutator=mutate
    )
    atheris.Fuzz()


def run(name, *options, timeout=300):
    """Fuzz one target with libFuzzer's options, and return the finished command."""
    with Rig() as rig:
        command = sys.executable, "-m", "tests.fuzz", _IN_SCRATCH, name, *options
        return rig.run(*command, cwd=REPO, env={"PYTHONHASHSEED": "0"}, timeout=timeout)


def main():
    if sys.argv[1:2] == [_IN_SCRATCH]:
        return fuzz(sys.argv[2], sys.argv[3:])
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help=f"of {', '.join(MODULES)}; by default all"
    )
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default 60)")
    parser.add_argument("--seed", type=int, default=0, help="by default a random one")
    parser.add_argument("--replay", type=os.path.abspath, metavar="FILE")
    args, failed = parser.parse_args(), False
    if unknown := set(args.targets) - set(MODULES):
        parser.error(f"no such target: {', '.join(unknown)}")
    for name in args.targets or MODULES:
        options = [
            f"-max_total_time={args.seconds}",
            f"-seed={args.seed}",
            f"-artifact_prefix=/tmp/fuzz-{name}-",
        ]
        done = run(name, *([args.replay] if args.replay else options), timeout=args.seconds + 120)
        lines = [line for line in (done.out + done.err).splitlines() if not line.startswith(("#", "INFO"))]
        print(f"{name}:", *lines[-40 if done.code else -1 :], sep="\n  ", flush=True)
        failed |= bool(done.code)
    return failed


if __name__ == "__main__":
    sys.exit(main())
