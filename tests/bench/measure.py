"""Timing and reporting. Every comparison is between figures from one run."""

import random
import statistics
import string
import time

_WORDS = ["".join(random.Random(n).choices(string.ascii_lowercase, k=2 + n % 9)) for n in range(5000)]


def text(size, seed=0):
    """Prose-like, and different for each seed."""
    return " ".join(random.Random(seed).choices(_WORDS, k=size // 3 + 1))[: size - 1] + "."


def median_ms(call, runs=50):
    call()
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        call()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def cpu_seconds(pid):
    """From the clock that clock_getcpuclockid names: ticks are too coarse for an idle process."""
    return time.clock_gettime(~pid << 3 | 2)


def share_of_a_core(pid, seconds):
    before, started = cpu_seconds(pid), time.perf_counter()
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / (time.perf_counter() - started)


def settle(pid, step=0.01):
    """Wait until the server is idle, and return the moment from which it was."""
    for _ in range(10_000):
        moment = time.perf_counter()
        if share_of_a_core(pid, step) < 0.1:
            return moment
    raise TimeoutError("the server never settled")


def heading(title, *columns):
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def ms(value):
    return f"{value:.3g} ms" if value < 100 else f"{value:,.0f} ms"


def against(value, target, *, at_least=False, unit="×"):
    """A figure beside its target."""
    met = value >= target if at_least else value <= target
    return f"{value:.2f}{unit} ({'≥' if at_least else '≤'} {target:g}{unit}: {'met' if met else 'MISSED'})"
