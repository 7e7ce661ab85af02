"""A daemon that has served many builds must have level memory, and a cache within its limit."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .daemon import own_daemon, resident_mb
from .measure import Row, Setting, run
from .scaling import write
from .shapes import small_module

BUILDS = 50_000
ROUND = 10_000
CLIENTS = 4
CACHE_LIMIT_MB = 32
# One build in this many is of a module that was never seen, so that the cache overflows.
NEW_EVERY = 5
SETTLE_SECONDS = 4


def disk_mb(folder: Path) -> float:
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) / 1024


def many_builds(setting: Setting) -> Iterator[Row]:
    with own_daemon(setting) as env:
        env["GANTRY_CACHE_LIMIT"] = f"{CACHE_LIMIT_MB}M"

        def client(numbers: range) -> None:
            folder = setting.new_folder()
            for turn, number in enumerate(numbers):
                if turn % NEW_EVERY == 0:
                    write(folder / "m.mlir", small_module(number))
                run([setting.gantry, "build", "m.mlir"], env, folder)

        def memory_after(builds: range) -> float:
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(client, (builds[first::CLIENTS] for first in range(CLIENTS))))
            time.sleep(SETTLE_SECONDS)
            return resident_mb(setting, env)

        sizes = [memory_after(range(first, first + ROUND)) for first in range(0, BUILDS, ROUND)]
        job, ours = f"memory after each {ROUND:,} of {BUILDS:,} builds", ", ".join(f"{size:.0f}" for size in sizes)
        level = sizes[-1] <= 1.1 * max(sizes[:2])
        yield Row("daemon", job, f"{ours} MB", target="the last at most 10% above the first two", met=level)
        cache, audit = (disk_mb(Path(env["GANTRY_HOME"], "store", part)) for part in ("cache", "audit"))
        ours = f"cache {cache:.0f} MB, audit records {audit:.0f} MB"
        yield Row(
            "daemon", "disk after those builds", ours, target=f"cache {CACHE_LIMIT_MB} MB", met=cache <= CACHE_LIMIT_MB
        )
