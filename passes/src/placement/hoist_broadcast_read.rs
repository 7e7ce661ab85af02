//! Reads a variable that lives on a CPU once, before the replicate, so that its value can be broadcast.

use crate::prelude::*;
use crate::support::device_name::DeviceName;

register!(Pass::function("tf-hoist-broadcast-read", "Moves reads of CPU variables above their replicate", run));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    for replicate in ir.find_all(function, tf_device::Replicate) {
        let mut maybe_written = HashSet::default();
        let mut hoisted = Vec::new();
        for op in ir.ops(ir.body(replicate)) {
            if ir.name(op) != tf::ReadVariableOp {
                let operands = ir.post_order(op).flat_map(|nested| ir.operands(nested)).copied();
                maybe_written.extend(operands.filter(|&value| is_argument(ir, function, value)));
            } else if reads_cpu_argument(ir, function, op)? && !maybe_written.contains(&ir.operand(op, 0)) {
                hoisted.push(op);
            }
        }
        for read in hoisted {
            ir.move_op(read, Point::Before(replicate));
        }
    }
    Ok(())
}

fn is_argument(ir: &Ir, function: OpId, value: ValueId) -> bool {
    matches!(ir.def(value), Def::Argument(block, _) if block == ir.body(function))
}

fn reads_cpu_argument(ir: &Ir, function: OpId, read: OpId) -> Result<bool> {
    let variable = Some(ir.operand(read, 0)).filter(|&value| is_argument(ir, function, value));
    let device =
        variable.and_then(|variable| ir.port_attr(function, Side::Args, ir.position(variable), names::ARG_DEVICE));
    let Some(device) = device.and_then(|device| ir.as_bytes(device)).map(String::from_utf8_lossy) else {
        return Ok(false);
    };
    let name = DeviceName::parse_full(&device);
    let name =
        name.ok_or_else(|| ir.error(read, format!("reads a variable on `{device}`, which is not a device name")))?;
    Ok(name.kind == Some("CPU"))
}
