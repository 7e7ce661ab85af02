//! Recognising and simplifying the reads and writes of variables.

use gantry_ir::Access;

use crate::prelude::*;
use crate::support::build;
use crate::support::control_flow::ControlFlow;

/// The variable that `op` reads or writes as a whole.
pub fn accessed_variable(ir: &Ir, op: OpId) -> Option<ValueId> {
    matches!(ir.name(op), tf::ReadVariableOp | tf::AssignVariableOp).then(|| ir.operand(op, 0))
}

pub fn is_write(ir: &Ir, op: OpId) -> bool {
    ir.name(op) == tf::AssignVariableOp
}

/// The value that a read gives or a write stores.
pub fn accessed_value(ir: &Ir, access: OpId) -> ValueId {
    if is_write(ir, access) { ir.operand(access, 1) } else { ir.result(access, 0) }
}

/// Whether `op` may change a resource among its operands.
pub fn may_write(ir: &Ir, op: OpId) -> bool {
    let mut effects = ir.info(op).into_iter().flat_map(|info| info.operands).flat_map(|port| port.effects).peekable();
    let only_reads = effects.peek().is_some() && effects.all(|effect| effect.access == Access::Read);
    !only_reads && ir.name(op) != tf::Yield && ir.name(op) != tf_device::Return
}

pub fn refuse_write_in_condition(ir: &Ir, flow: ControlFlow) -> Result {
    let condition = ir.region_of(flow.require_bodies(ir)?[0]);
    let write = ir.region_post_order(condition).find(|&op| is_write(ir, op));
    write.map_or(Ok(()), |write| {
        Err(ir
            .error(flow.op, "has a condition that writes a variable, which a device cannot do")
            .note(ir.loc(write), "written here")
            .hint("move the write into the loop's body"))
    })
}

struct LastWrite {
    op: OpId,
    /// Whether an op that stays has seen the value.
    observed: bool,
}

/// Replaces each read that follows a write with the value written, and drops the writes that nothing then sees.
pub fn forward_writes(ir: &mut Ir, block: BlockId) {
    let mut writes = HashMap::<ValueId, LastWrite>::default();
    let mut next = ir.first_op(block);
    while let Some(op) = next {
        next = ir.next_op(op);
        match accessed_variable(ir, op) {
            Some(variable) if is_write(ir, op) => {
                if let Some(earlier) = writes.insert(variable, LastWrite { op, observed: false })
                    && !earlier.observed
                {
                    ir.erase(earlier.op);
                }
            }
            Some(variable) => {
                if let Some(&LastWrite { op: write, .. }) = writes.get(&variable) {
                    let (written, ty) = (accessed_value(ir, write), ir.ty(ir.result(op, 0)));
                    let value = build::cast(ir, ir.after(write), ir.loc(write), written, ty);
                    ir.replace_op(op, &[value]);
                }
            }
            None if writes.is_empty() => {}
            None => note_other_uses(ir, op, &mut writes),
        }
    }
}

fn note_other_uses(ir: &Ir, outer: OpId, writes: &mut HashMap<ValueId, LastWrite>) {
    for op in ir.pre_order(outer) {
        for operand in ir.operands(op) {
            let Some(write) = writes.get_mut(operand) else { continue };
            write.observed = true;
            if may_write(ir, op) {
                writes.remove(operand);
            }
        }
    }
}
