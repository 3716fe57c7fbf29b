"""Measure Longrein beside a bare loop, interleaved, and print the medians. Linux only."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import shell_start

HERE = Path(__file__).resolve().parent
CONTENDERS = ("bare_loop", "with_longrein")
WORK = {"short": (1, 20, 0), "long": (1, 200, 0), "many": (200, 10, 50)}
"""Runs at once, steps in each, and the provider's delay in milliseconds."""

Sample = dict[str, float]
ROWS: list[tuple[str, str, Callable[[Sample], float]]] = [
    ("ms a step, 20 steps", "short", lambda s: s["seconds"] / 20 * 1000),
    ("ms a step, 200 steps", "long", lambda s: s["seconds"] / 200 * 1000),
    ("kB on disk, 200 steps", "long", lambda s: s["disk"] / 1000),
    ("Steps a second, 200 runs at once", "many", lambda s: 2000 / s["seconds"]),
    ("Peak MB, 200 runs at once", "many", lambda s: s["memory"] / 1e6),
    ("ms from a cold start to the first answer", "short", lambda s: s["cold"] * 1000),
]


def sample(contender: str, work: str, url: str) -> Sample:
    with tempfile.TemporaryDirectory(dir=HERE) as place:  # not /tmp, where a sync may cost nothing
        command = [sys.executable, str(HERE / f"{contender}.py"), *map(str, WORK[work])]
        environment = {"PROVIDER_URL": url, "SPAWNED": str(time.time()), "HOME": place}
        output = subprocess.run(command, cwd=place, env=environment, stdout=subprocess.PIPE, check=True).stdout
        return {**json.loads(output), "disk": sum(f.stat().st_size for f in Path(place).rglob("*") if f.is_file())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--no-shell", action="store_true", help="skip the start of a command")
    arguments = parser.parse_args()
    samples: dict[tuple[str, str], list[Sample]] = {(c, work): [] for work in WORK for c in CONTENDERS}
    with subprocess.Popen([sys.executable, HERE / "provider.py"], stdout=subprocess.PIPE) as provider:
        try:
            assert provider.stdout
            url = f"http://127.0.0.1:{int(provider.stdout.readline())}/v1"
            for _ in range(arguments.repeats):
                for (contender, work), found in samples.items():
                    found.append(sample(contender, work, url))
        finally:
            provider.kill()
    print(f"Medians of {arguments.repeats}, on {os.cpu_count()} cores, Python {sys.version.split()[0]}.\n")
    print("| Measure | Bare loop | Longrein | Ratio |\n|---|---|---|---|")
    for title, work, value in ROWS:
        bare, ours = (median(map(value, samples[contender, work])) for contender in CONTENDERS)
        digits = 2 if bare < 10 else 0
        print(f"| {title} | {bare:.{digits}f} | {ours:.{digits}f} | {ours / bare:.2f} |")
    if not arguments.no_shell:
        shell_start.report()


main()
