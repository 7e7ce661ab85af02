"""The commands that ask about builds, on a store that holds a few."""

from __future__ import annotations

from collections.abc import Iterator

from . import interfaces
from .measure import Row, Setting, medians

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
            asked = (interfaces.Job([setting.gantry, *each.split()], {**job.env, **job.admin}) for each in QUESTIONS)
            times = medians(setting.runs, *(question.ms for question in asked))
        figures = ", ".join(f"`{question}` {ms:.1f}" for question, ms in zip(QUESTIONS, times, strict=True))
        yield Row(interface, f"other commands after {BUILDS} builds of {name}, ms", figures)
