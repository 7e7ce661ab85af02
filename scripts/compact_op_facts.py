#!/usr/bin/env python3
"""Turns a JSON Lines table of facts about TensorFlow's ops into ir/data/tf_ops.txt."""

import json
import sys
from typing import Any

Facts = dict[str, Any]

RENAMED_TRAITS = {"CallOpInterface": "Call", "MemoryEffectOpInterface": "ComputedEffects"}
KEPT_TRAITS = {
    "AttrSizedOperandSegments",
    "AttrSizedResultSegments",
    "CannotDuplicate",
    "Commutative",
    "ConstantLike",
    "GetResourceInstanceInterface",
    "Idempotent",
    "Involution",
    "NoConstantFold",
    "NoRegionArguments",
    "Pure",
    "ResourceHandleAllocatorInterface",
    "ResultsBroadcastableShape",
    "SameOperandsAndResultTypeResolveRef",
    "Terminator",
    "UniqueResourceAllocation",
}
REGIONS = {"tf.CaseRegion": "*", "tf.GeneratorDatasetRegion": "3", "tf.IfRegion": "2", "tf.WhileRegion": "2"}


def port(facts: Facts) -> str:
    effects = f"[{','.join(facts['effects'])}]" if "effects" in facts else ""
    return f"{facts['name']}{'*' if facts.get('variadic') else ''}{effects}"


def attribute(facts: Facts) -> str:
    if facts["optional"]:
        return f"{facts['name']}?"
    return f"{facts['name']}={facts['default']}" if "default" in facts else str(facts["name"])


def flags(op: Facts) -> list[str]:
    traits = [RENAMED_TRAITS.get(t, t) for t in op.get("traits", []) if t in KEPT_TRAITS or t in RENAMED_TRAITS]
    regions = [f"regions={REGIONS[op['op']]}", "SingleBlock"] if op["op"] in REGIONS else []
    return [*traits, *regions, *op.get("effects", []), *(["XlaSupported"] if op.get("xla_supported") else [])]


def main() -> None:
    print("# TensorFlow 2.21's ops, written by scripts/compact_op_facts.py. other_ops.txt describes the format.")
    for op in map(json.loads, sys.stdin):
        fields = [
            [op["op"]],
            [port(operand) for operand in op.get("operands", [])],
            [port(result) for result in op.get("results", [])],
            [attribute(attr) for attr in op.get("attributes", [])],
            flags(op),
        ]
        print("; ".join(" ".join(field) for field in fields).rstrip())


if __name__ == "__main__":
    main()
