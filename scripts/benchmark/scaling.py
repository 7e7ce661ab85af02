"""Ten times the input may cost at most 13 times the time and the memory."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from .bridge import full_bridge, reference_command, reference_ms
from .interfaces import INTERFACES, cold_mb, cold_ms, opt
from .measure import Row, Setting, medians, milliseconds, run
from .shapes import SHAPES, small_module

LIMIT = 13
MODULES = 2_000
RUNS = 3
REFERENCE_SECONDS = 20
HUGE_FILE_BYTES = 400_000_000


def write(path: Path, lines: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def against_reference(setting: Setting, job: str, module: Path) -> Row:
    preset = full_bridge(module) or "partition"
    (ours,) = medians(RUNS, lambda: cold_ms(opt, setting, module, preset))
    try:
        theirs = reference_ms(["timeout", "--signal=KILL", str(REFERENCE_SECONDS), *reference_command(module, preset)])
        peer, ratio = f"tf-opt {milliseconds(theirs)}", f"{theirs / ours:.1f}x"
    except RuntimeError:
        peer, ratio = f"tf-opt gives no result within {REFERENCE_SECONDS} s", ""
    return Row("opt", f"{job}, `{preset}`", milliseconds(ours), peer, ratio)


def plain_copy(setting: Setting, job: str, small: Path, large: Path) -> Row:
    """How the machine itself scales: a virtual one may be slow to supply memory that it has not used lately."""

    def copy_ms(source: Path) -> float:
        folder = setting.new_folder()
        ms = run(["dd", f"if={source}", f"of={folder / 'copy'}", f"bs={source.stat().st_size}"]).ms
        shutil.rmtree(folder)
        return ms

    tenth, whole = medians(RUNS, lambda: copy_ms(small), lambda: copy_ms(large))
    peer = f"a tenth of it: {milliseconds(tenth)}"
    return Row("`dd`, not Gantry", f"{job}, read whole and written", milliseconds(whole), peer, f"{whole / tenth:.1f}x")


def compare(setting: Setting, name: str, job: str, small: Path, large: Path) -> Row:
    interface = INTERFACES[name]
    tenth, whole = medians(
        RUNS, lambda: cold_ms(interface, setting, small, "auto"), lambda: cold_ms(interface, setting, large, "auto")
    )
    tenth_mb, whole_mb = (cold_mb(interface, setting, source, "auto") for source in (small, large))
    return Row(
        name,
        job,
        f"{milliseconds(whole)}, {whole_mb:.0f} MB",
        f"a tenth of it: {milliseconds(tenth)}, {tenth_mb:.0f} MB",
        f"{whole / tenth:.1f}x, {whole_mb / tenth_mb:.1f}x",
        f"at most {LIMIT}x",
        whole <= LIMIT * tenth and whole_mb <= LIMIT * tenth_mb,
    )


def generated(setting: Setting) -> Iterator[Row]:
    folder = setting.new_folder()
    for name, (shape, size) in SHAPES.items():
        small, large = write(folder / "small.mlir", shape((size + 5) // 10)), write(folder / "large.mlir", shape(size))
        yield from (compare(setting, interface, f"{size:,} {name}", small, large) for interface in INTERFACES)
        yield against_reference(setting, f"{size:,} {name}", large)
        if large.stat().st_size > HUGE_FILE_BYTES:
            yield plain_copy(setting, f"{size:,} {name}", small, large)
    few, many = setting.new_folder(), setting.new_folder()
    for directory, count in ((few, MODULES // 10), (many, MODULES)):
        for number in range(count):
            write(directory / f"{number}.mlir", small_module(number))
    for interface in filter("opt".__ne__, INTERFACES):
        yield compare(setting, interface, f"{MODULES:,} small modules", few, many)
    shutil.rmtree(folder)
