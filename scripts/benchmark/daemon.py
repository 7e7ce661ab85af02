"""The daemon against the build caches that people know: ccache and Gradle. Both must be on the PATH."""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from .measure import Command, Row, Setting, medians, milliseconds, run

GRADLE_BUILD = "tasks.register('copy', Copy) { from 'model.mlir'; into layout.buildDirectory.dir('out') }\n"
# A no-op takes milliseconds, so its median needs more runs than the rest.
NO_OP_RUNS = 101


@contextlib.contextmanager
def own_daemon(setting: Setting) -> Iterator[dict[str, str]]:
    """The environment for a daemon on an empty store, which is stopped afterwards."""
    env = {"GANTRY_HOME": str(setting.new_folder())}
    try:
        yield env
    finally:
        run([setting.gantry, "daemon", "stop"], env)


def daemon_pid(setting: Setting, env: Mapping[str, str]) -> int:
    status = subprocess.check_output([setting.gantry, "daemon", "status", "--json"], env={**os.environ, **env})
    return int(json.loads(status)["pid"])


def memory_mb(pid: int, field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def resident_mb(setting: Setting, env: Mapping[str, str]) -> float:
    return memory_mb(daemon_pid(setting, env), "VmRSS")


def ccache_hit(setting: Setting) -> tuple[Command, dict[str, str]]:
    folder = setting.new_folder()
    (folder / "hello.c").write_text('#include <stdio.h>\nint main(void) { return puts("hello"); }\n')
    command: Command = ["ccache", "gcc", "-c", folder / "hello.c", "-o", folder / "hello.o"]
    env = {"CCACHE_DIR": str(folder / "cache")}
    # ccache does not trust a source file that was written in the last second.
    time.sleep(2)
    run(command, env)
    return command, env


def gradle_no_op_ms(setting: Setting, model: Path) -> float:
    """One up-to-date task whose input is the model, on a warm Gradle daemon."""
    project = setting.new_folder()
    (project / "settings.gradle").write_text("rootProject.name = 'peer'\n")
    (project / "build.gradle").write_text(GRADLE_BUILD)
    (project / "model.mlir").write_bytes(model.read_bytes())
    gradle: Command = ["gradle", "--offline", "--quiet", "--gradle-user-home", setting.new_folder()]
    try:
        times = [run([*gradle, "copy"], cwd=project).ms for _ in range(5 + setting.runs)]
    finally:
        run([*gradle, "--stop"], cwd=project)
    return sorted(times[5:])[setting.runs // 2]


def no_op(setting: Setting) -> Iterator[Row]:
    name = "bert_base_train"
    model, (ccache, ccache_env) = setting.models[name], ccache_hit(setting)
    with own_daemon(setting) as env:
        build: Command = [setting.gantry, "build", model, "--out-dir", setting.new_folder()]
        yield Row("daemon", f"{name}, `auto`, cold, starting the daemon", milliseconds(run(build, env).ms))
        ours, hit, hashing, start_up = medians(
            NO_OP_RUNS,
            lambda: run(build, env).ms,
            lambda: run(ccache, ccache_env).ms,
            lambda: run(["b3sum", "--num-threads=1", model]).ms,
            lambda: run(["b3sum", "--num-threads=1", os.devnull]).ms,
        )
        limit = 2 * hit + hashing - start_up
        peer = f"ccache hit {milliseconds(hit)}, hashing {milliseconds(hashing - start_up)}"
        target = f"2 hits + hashing = {milliseconds(limit)}"
        yield Row("daemon", f"{name}, no-op", milliseconds(ours), peer, target=target, met=ours <= limit)
        gradle = gradle_no_op_ms(setting, model)
        peer = f"Gradle no-op {milliseconds(gradle)}"
        yield Row(
            "daemon", f"{name}, no-op", milliseconds(ours), peer, f"{gradle / ours:.0f}x", "100x", gradle >= 100 * ours
        )
        # The daemon has had Gradle's turn in which to settle.
        idle = resident_mb(setting, env)
        yield Row("daemon", "memory when idle after those builds", f"{idle:.0f} MB", target="40 MB", met=idle < 40)
