"""The commands that ask about builds, on a store that holds a few."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from . import interfaces
from .measure import Row, Setting, medians, run

QUESTIONS = (
    "sessions list",
    "sessions show",
    "sessions explain",
    "sessions diff last",
    "sessions export",
    "sessions verify",
    "cache stats",
    "cache show",
    "cache gc",
)
BUILDS = 20


def questions(setting: Setting) -> Iterator[Row]:
    name = "bert_base_train"
    for interface in ("in process", "daemon", "farm"):
        with interfaces.INTERFACES[interface](setting, setting.models[name], "auto") as job:
            medians(BUILDS, job.ms)
            env = {**job.env, **job.admin}

            def ask(question: str, env: dict[str, str] = env) -> float:
                return run([setting.gantry, *question.split()], env).ms

            times = medians(setting.runs, *(functools.partial(ask, question) for question in QUESTIONS))
        figures = ", ".join(f"`{question}` {ms:.1f}" for question, ms in zip(QUESTIONS, times, strict=True))
        yield Row(interface, f"other commands after {BUILDS} builds of {name}, ms", figures)
