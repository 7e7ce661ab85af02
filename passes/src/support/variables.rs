//! The reads and writes of resource variables around a device program.

use super::build::defined_by;
use crate::prelude::*;

/// The `shared_name` with which a handle asks for a resource of its own.
pub const ANONYMOUS_NAME: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

pub fn new_read(variable: ValueId, ty: Type, loc: Loc) -> NewOp<'static> {
    NewOp::new(tf::ReadVariableOp, loc).operands(&[variable]).results(&[ty])
}

pub fn new_write(variable: ValueId, value: ValueId, loc: Loc) -> NewOp<'static> {
    NewOp::new(tf::AssignVariableOp, loc).operands(&[variable, value])
}

/// The variable that `value` is a `tf.ReadVariableOp` of.
pub fn read_from(ir: &Ir, value: ValueId) -> Option<ValueId> {
    defined_by(ir, value, tf::ReadVariableOp).map(|read| ir.operand(read, 0))
}

/// The `tf.AssignVariableOp` whose stored value is the only use of `value`.
pub fn only_assign(ir: &Ir, value: ValueId) -> Option<OpId> {
    ir.only_use(value).filter(|used| ir.name(used.op) == tf::AssignVariableOp && used.index == 1).map(|used| used.op)
}

/// The device of the op or function argument that defines `variable`.
pub fn device_of(ir: &Ir, variable: ValueId) -> Option<Attr> {
    match ir.def(variable) {
        Def::Result(op, _) => ir.attr(op, names::DEVICE),
        Def::Argument(block, _) if ir.block_index(block) > 0 => None,
        Def::Argument(block, index) => ir.port_attr(ir.block_owner(block), Side::Args, index, names::ARG_DEVICE),
    }
}

/// Whether `device` stands for a set of devices, each with its own copy of a packed variable.
pub fn is_composite(ir: &Ir, device: Attr) -> bool {
    ir.as_str(device).is_some_and(|name| name.contains("COMPOSITE"))
}

/// The operands that `op` is declared to access as variables, each with whether it may write them.
pub fn accessed(ir: &Ir, op: OpId) -> impl Iterator<Item = (ValueId, bool)> {
    use gantry_ir::{Access, Resource};
    ir.operand_segments(op).into_iter().flatten().flat_map(move |(port, range)| {
        let effects = port.effects.iter().filter(|effect| effect.resource == Resource::Variable);
        let writes = effects.map(|effect| effect.access != Access::Read).max();
        ir.operands(op)[range].iter().filter_map(move |&operand| Some((operand, writes?)))
    })
}
