//! Checks structure, dominance, symbols, operand counts and required attributes.
//!
//! The type rules of single `tf` ops are not checked, so passes cannot rely on them.

mod branches;
mod calls;
mod dominance;
mod tf_device;
mod tf_executor;

use self::dominance::Dominance;
use crate::{BlockId, Diagnostic, Dialect, Ir, OpId, OpInfo, OpName, Presence, Result, Trait};
use crate::{builtin, tf, tf_device as device, tf_executor as executor};

impl Ir {
    /// Checks `op` and all that it holds.
    pub fn verify(&self, op: OpId) -> Result {
        self.verify_op(op)?;
        // As in MLIR, uses are checked once the structure is known to be sound.
        let mut dominance = Dominance::default();
        self.pre_order(op).try_for_each(|inner| {
            dominance.check(self, inner)?;
            calls::check_references(self, inner)
        })
    }

    pub(crate) fn wrong_terminator(&self, op: OpId, found: OpId, wanted: OpName) -> Diagnostic {
        let error = self.error(op, format!("must end with `{}`", self.op_name_text(wanted)));
        error.note(self.loc(found), "it ends here")
    }

    fn verify_op(&self, op: OpId) -> Result {
        if let Some(info) = self.info(op) {
            check_declaration(self, op, info)?;
            match info.dialect {
                Dialect::Arith | Dialect::Builtin | Dialect::Func => calls::check(self, op)?,
                Dialect::Cf => branches::check(self, op)?,
                Dialect::Tf if !self.regions(op).is_empty() => branches::check_regions(self, op)?,
                Dialect::TfDevice => tf_device::check(self, op)?,
                Dialect::TfExecutor => tf_executor::check(self, op)?,
                _ => {}
            }
        }
        self.child_blocks(op).try_for_each(|block| self.verify_block(op, block))
    }

    fn verify_block(&self, owner: OpId, block: BlockId) -> Result {
        let last = self.last_op(block);
        for op in self.ops(block) {
            if Some(op) != last && (self.has_trait(op, Trait::Terminator) || !self.successors(op).is_empty()) {
                return Err(self.error(op, "must be the last op of its block"));
            }
            if self.successors(op).iter().any(|&successor| self.block_index(successor) == 0) {
                return Err(self.error(op, "cannot branch to an entry block"));
            }
            if self.name(owner) == builtin::Module {
                calls::check_symbol(self, owner, op)?;
            }
            self.verify_op(op)?;
        }
        // An op that we don't know may be a terminator, or may need none in its only block.
        let needs_none = self.info(owner).is_none() && self.blocks(self.region_of(block)).len() == 1;
        match (last, required_terminator(self.name(owner))) {
            (Some(last), _) if self.name(owner) == builtin::Module && self.has_trait(last, Trait::Terminator) => {
                Err(self.error(last, "cannot be directly in a module"))
            }
            _ if needs_none || self.name(owner) == builtin::Module => Ok(()),
            (None, _) => Err(self.error(owner, "has an empty block")),
            (Some(last), Some(wanted)) if self.name(last) != wanted => Err(self.wrong_terminator(owner, last, wanted)),
            (Some(last), _) if self.info(last).is_some() && !self.has_trait(last, Trait::Terminator) => {
                Err(self.error(last, "ends a block, but is not a terminator").hint("add a `return` after it"))
            }
            _ => Ok(()),
        }
    }
}

fn required_terminator(name: OpName) -> Option<OpName> {
    match name {
        device::Cluster | device::Launch | device::ParallelExecute | device::Replicate => Some(device::Return),
        executor::Graph => Some(executor::Fetch),
        executor::Island => Some(executor::Yield),
        tf::CaseRegion | tf::GeneratorDatasetRegion | tf::IfRegion | tf::WhileRegion => Some(tf::Yield),
        _ => None,
    }
}

/// Checks an op against its row in the op table.
fn check_declaration(ir: &Ir, op: OpId, info: &OpInfo) -> Result {
    let required = info.attributes.iter().filter(|spec| spec.presence == Presence::Required);
    if let Some(missing) = required.into_iter().find(|spec| !ir.has_attr(op, spec.name)) {
        return Err(ir.error(op, format!("needs the attribute `{}`", missing.name)));
    }
    let misfit = |what: &str, count: usize, ports: &[crate::Port]| {
        let names: Vec<_> =
            ports.iter().map(|port| format!("{}{}", port.name, if port.variadic { "..." } else { "" })).collect();
        Err(ir.error(op, format!("cannot have {count} {what}")).hint(format!("its {what} are ({})", names.join(", "))))
    };
    if !ir.operands_fit(op, info.operands) {
        return misfit("operands", ir.operands(op).len(), info.operands);
    }
    if !ir.results_fit(op, info.results) {
        return misfit("results", ir.results(op).len(), info.results);
    }
    if info.dialect != Dialect::Cf && !ir.successors(op).is_empty() {
        return Err(ir.error(op, "cannot branch"));
    }
    let regions = ir.regions(op);
    if info.regions.map_or(regions.is_empty(), |count| count != regions.len()) {
        return Err(ir.error(op, format!("cannot have {} regions", regions.len())));
    }
    for &region in regions.iter().filter(|_| ir.has_trait(op, Trait::SingleBlock)) {
        let &[block] = ir.blocks(region) else { return Err(ir.error(op, "must have a single block in each region")) };
        if ir.first_op(block).is_none() && ir.name(op) != builtin::Module {
            return Err(ir.error(op, "has an empty block"));
        }
        if ir.has_trait(op, Trait::NoRegionArguments) && !ir.args(block).is_empty() {
            return Err(ir.error(op, "cannot have block arguments"));
        }
    }
    Ok(())
}

/// An error at `op` unless `holds`.
#[inline]
fn require(ir: &Ir, op: OpId, holds: bool, message: &str) -> Result {
    if holds { Ok(()) } else { Err(ir.error(op, message)) }
}

fn require_parent(ir: &Ir, op: OpId, wanted: OpName) -> Result {
    let parent = ir.parent(op).unwrap_or(op);
    if ir.name(parent) == wanted {
        return Ok(());
    }
    let error = ir.error(op, format!("must be directly inside `{}`", ir.op_name_text(wanted)));
    Err(error.note(ir.loc(parent), format!("it is inside this `{}`", ir.name_text(parent))))
}

/// An error at `op` unless the values that it `gives` have exactly the `wanted` types.
fn require_types(
    ir: &Ir,
    op: OpId,
    gives: &[crate::ValueId],
    wanted: impl ExactSizeIterator<Item = crate::Type>,
    whose: &str,
) -> Result {
    if gives.len() != wanted.len() {
        return Err(ir.error(op, format!("has {} values for the {} {whose}", gives.len(), wanted.len())));
    }
    let Some((index, (&value, ty))) =
        gives.iter().zip(wanted).enumerate().find(|&(_, (&value, ty))| ir.ty(value) != ty)
    else {
        return Ok(());
    };
    let (found, wanted) = (ir.type_text(ir.ty(value)), ir.type_text(ty));
    let error = ir.error(op, format!("has `{found}` as value {index}, where the {whose} have `{wanted}`"));
    Err(error.hint("make the two types equal"))
}
