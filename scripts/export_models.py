"""Exports real models as the TF-dialect MLIR that the TF2XLA bridge receives.

    python -m scripts.export_models OUT_DIR [NAME ...] [--edit] [--locations]
    python -m scripts.export_models --list

Needs tensorflow(-cpu) 2.21 and tf-keras 2.21, but no accelerator and no
network: the TPU system is described by a hand-built `Topology`.

All text comes from TensorFlow's own importer, with no pass run on it. What the
runtime would supply at call time is added here: the name `@main`, the module's
`tf.devices`, and each argument's device and resource type. `--edit` makes one
small change to each model (see `--list`), for testing incremental rebuilds.
"""

import argparse
import multiprocessing
import pathlib
import sys
import tempfile
from collections.abc import Mapping

from scripts.models import architectures, deployments, examples, full_size  # noqa: F401 (they register their models)
from scripts.models.registry import MODELS, Model, Options
from scripts.models.training import reset_tensorflow


def export(model: Model, opts: Options, path: pathlib.Path) -> None:
    reset_tensorflow()
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch  # For summaries and SavedModels.
        text = model.build(opts)
    path.write_text(text, encoding="utf-8")
    print(f"{path}: {len(text):,} bytes", flush=True)


def main(models: Mapping[str, Model]) -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out_dir", metavar="OUT_DIR", nargs="?", type=pathlib.Path)
    parser.add_argument("names", metavar="NAME", nargs="*", help="default: all")
    parser.add_argument("--list", action="store_true", help="list the models")
    parser.add_argument("--edit", action="store_true", help="make one small change")
    parser.add_argument("--locations", action="store_true", help="print loc(...)")
    args = parser.parse_intermixed_args()
    if args.list:
        for name, model in models.items():
            print(f"{name:26} {model.build.__doc__} [--edit: {model.edit}]")
        return 0
    if args.out_dir is None:
        parser.error("OUT_DIR is required")
    if unknown := [name for name in args.names if name not in models]:
        parser.error(f"unknown model: {', '.join(unknown)} (see --list)")

    args.out_dir.mkdir(parents=True, exist_ok=True)
    opts, failed = Options(args.edit, args.locations), []
    for name in args.names or models:
        # Function names end in a process-wide counter. A process per model
        # keeps each output independent of which other models were asked for.
        child = multiprocessing.get_context("fork").Process(
            target=export, args=(models[name], opts, args.out_dir / f"{name}.mlir")
        )
        child.start()
        child.join()
        if child.exitcode:
            failed.append(name)
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(MODELS))
