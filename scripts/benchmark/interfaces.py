"""One cold job through each interface that users call."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from .daemon import daemon_pid, memory_mb, own_daemon
from .farm import farm_of
from .measure import Command, Setting, peak_mb, run

FARM_SLOTS = 2


@dataclasses.dataclass(frozen=True)
class Job:
    """A command that has not run yet, on an empty store."""

    command: Command
    env: Mapping[str, str]
    # The long-running processes that do the work.
    pids: Sequence[int] = ()
    # What `env` lacks for looking at the store.
    admin: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def ms(self) -> float:
        return run(self.command, self.env).ms

    def mb(self) -> float:
        """The sum of the peaks of all its processes."""
        return peak_mb(self.command, self.env) + sum(memory_mb(pid, "VmHWM") for pid in self.pids)


Interface = Callable[[Setting, Path, str], contextlib.AbstractContextManager[Job]]


@contextlib.contextmanager
def opt(setting: Setting, source: Path, preset: str) -> Iterator[Job]:
    yield Job([setting.gantry, "opt", source, f"--pass-pipeline={preset}"], {})


def build(setting: Setting, source: Path, preset: str, folder: Path) -> Command:
    return [setting.gantry, "build", source, "--pipeline", preset, "--out-dir", folder / "out"]


@contextlib.contextmanager
def in_process(setting: Setting, source: Path, preset: str) -> Iterator[Job]:
    home = setting.new_folder()
    yield Job([*build(setting, source, preset, home), "--no-daemon"], {"GANTRY_HOME": str(home)})
    shutil.rmtree(home)


@contextlib.contextmanager
def daemon(setting: Setting, source: Path, preset: str) -> Iterator[Job]:
    with own_daemon(setting) as env:
        home = Path(env["GANTRY_HOME"])
        (home / "empty.mlir").write_text("module {}\n")
        run(build(setting, home / "empty.mlir", "auto", home), env)
        yield Job(build(setting, source, preset, home), env, [daemon_pid(setting, env)])
    shutil.rmtree(home)


@contextlib.contextmanager
def farm(setting: Setting, source: Path, preset: str) -> Iterator[Job]:
    with farm_of(setting, FARM_SLOTS) as local:
        pids = [process.pid for process in local.processes.values()]
        client, admin = (local.environment("client", role) for role in ("submit", "admin"))
        yield Job(build(setting, source, preset, local.folder), client, pids, admin)
    shutil.rmtree(local.folder)


INTERFACES: dict[str, Interface] = {"opt": opt, "in process": in_process, "daemon": daemon, "farm": farm}


def cold_ms(interface: Interface, setting: Setting, source: Path, preset: str) -> float:
    with interface(setting, source, preset) as job:
        return job.ms()


def cold_mb(interface: Interface, setting: Setting, source: Path, preset: str) -> float:
    with interface(setting, source, preset) as job:
        return job.mb()
