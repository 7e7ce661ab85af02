//! Lets each `tf.TPUExecute` read and update variables on its device in place, instead of through host ops.

use crate::analysis::aliases::{Aliases, ResourceId};
use crate::analysis::callees::Callees;
use crate::prelude::*;
use crate::support::cluster_func::{parallel_parent, region_results};
use crate::support::variables::{self, only_assign, read_from};

register!(
    Pass::module(
        "tf-tpu-merge-variables-with-execute",
        "Merges variable reads and writes into the TPU execute op",
        run
    )
    .differs("An access inside the region of an op in between, which TensorFlow overlooks, also prevents a merge.")
);

/// An execute op, and what wraps nothing but it.
struct Execute {
    op: OpId,
    launch: OpId,
    /// The op in whose block the reads and writes are: the launch, or the `tf_device.parallel_execute` around it.
    outer: OpId,
}

/// The accesses of one variable that can be merged.
struct Merge {
    operand: usize,
    read: OpId,
    /// The position of the result, and the op that stores it.
    update: Option<(usize, OpId)>,
}

/// By variable, in the order of the operands.
type Merges = IndexMap<ValueId, Merge>;

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let mut by_function = IndexMap::<OpId, Vec<Execute>>::default();
    for execute in ir.find_all(module, tf::TPUExecute).into_iter().filter_map(|op| Execute::of(ir, op)) {
        if let Some(function) = ir.enclosing(execute.op, func::Func) {
            by_function.entry(function).or_default().push(execute);
        }
    }
    let callees = Callees::of(ir);
    let aliases: Vec<Aliases> = by_function.keys().map(|&function| Aliases::of(ir, function, &callees)).collect();
    for (executes, aliases) in by_function.values().zip(&aliases) {
        for execute in executes {
            if let Some(merges) = execute.find_merges(ir, aliases) {
                execute.check_resources(ir)?;
                execute.merge(ir, &merges);
            }
        }
    }
    Ok(())
}

impl Execute {
    fn of(ir: &Ir, op: OpId) -> Option<Execute> {
        let alone = |op| ir.wrapped_op(ir.block_of(op)) == Some(op);
        let launch = ir.parent(op).filter(|&parent| ir.name(parent) == tf_device::Launch && alone(op))?;
        match parallel_parent(ir, launch) {
            Some(outer) => alone(launch).then_some(Execute { op, launch, outer }),
            None => Some(Execute { op, launch, outer: launch }),
        }
    }

    fn results<'a>(&self, ir: &'a Ir) -> &'a [ValueId] {
        if self.outer == self.launch { ir.results(self.launch) } else { region_results(ir, ir.block_of(self.launch)) }
    }

    /// `None` if there are none, or if a variable is read or stored twice.
    fn find_merges(&self, ir: &Ir, aliases: &Aliases) -> Option<Merges> {
        let block = ir.block_of(self.outer);
        // Inside a replicate, every variable is on the replica's device.
        let replicated = ir.name(ir.block_owner(block)) == tf_device::Replicate;
        let device = ir.attr(self.launch, names::DEVICE);
        let at_hand = |placed| Some(placed) == device || variables::is_composite(ir, placed);
        let mut merges = Merges::default();
        for (operand, &value) in ir.named_operands(self.op, "args").iter().enumerate() {
            let Some((read, variable)) = ir.defining_op(value).zip(read_from(ir, value)) else { continue };
            let local =
                ir.block_of(read) == block && (replicated || variables::device_of(ir, variable).is_some_and(at_hand));
            if local && merges.insert(variable, Merge { operand, read, update: None }).is_some() {
                return None;
            }
        }

        let first_read = merges.values().map(|merge| ir.order(merge.read)).min()?;
        let before = std::iter::successors(ir.prev_op(self.outer), |&op| ir.prev_op(op));
        let blocked =
            blocked_accesses(ir, aliases, before.take_while(|&op| ir.order(op) >= first_read), tf::ReadVariableOp);
        let stale: HashSet<ValueId> = blocked.into_iter().map(|read| ir.operand(read, 0)).collect();
        merges.retain(|variable, _| !stale.contains(variable));

        let mut last_assign = 0;
        for (result, &value) in self.results(ir).iter().enumerate() {
            let Some(assign) = only_assign(ir, value).filter(|&assign| ir.block_of(assign) == block) else { continue };
            let Some(merge) = merges.get_mut(&ir.operand(assign, 0)) else { continue };
            if merge.update.replace((result, assign)).is_some() {
                return None;
            }
            last_assign = last_assign.max(ir.order(assign));
        }
        let after = std::iter::successors(ir.next_op(self.outer), |&op| ir.next_op(op));
        for assign in
            blocked_accesses(ir, aliases, after.take_while(|&op| ir.order(op) <= last_assign), tf::AssignVariableOp)
        {
            if let Some(merge) = merges.get_mut(&ir.operand(assign, 0)) {
                merge.update.take_if(|&mut (_, merged)| merged == assign);
            }
        }
        (!merges.is_empty()).then_some(merges)
    }

    /// The merged op accepts no resources but the variables that it is told to read.
    fn check_resources(&self, ir: &Ir) -> Result {
        let resource = ir.operands(self.op).iter().position(|&operand| ir.is_resource(ir.ty(operand)));
        let Some(index) = resource else { return Ok(()) };
        let error =
            ir.error(self.op, format!("takes the resource in operand #{index}, but neither reads nor writes it"));
        Err(error.hint("its accesses should have been lifted out of the cluster by `tf-resource-op-lifting`"))
    }

    fn merge(&self, ir: &mut Ir, merges: &Merges) {
        let mut stored = vec![false; ir.results(self.op).len()];
        for (&variable, merge) in merges {
            ir.set_operand(self.op, merge.operand, variable);
            if let Some((result, assign)) = merge.update {
                stored[result] = true;
                ir.erase(assign);
            }
            if !ir.any_result_used(merge.read) {
                ir.erase(merge.read);
            }
        }
        if self.outer != self.launch {
            let start = self.results(ir).first().map_or(0, |&first| ir.position(first));
            ir.retain_results(self.outer, |index| index < start || stored.get(index - start) != Some(&true));
            ir.retain_operands(ir.terminator(ir.block_of(self.launch)), |index, _| !stored[index]);
            ir.set_attrs(self.outer, Attrs::default());
        }
        ir.retain_results(self.launch, |index| stored.get(index) != Some(&true));
        ir.retain_operands(ir.terminator(ir.block_of(self.op)), |index, _| !stored[index]);
        ir.retain_results(self.op, |index| !stored[index]);
        ir.retain_attrs(self.launch, |name| name == names::DEVICE);

        let reads = merges.values().map(|merge| merge.operand as i64);
        let updates = merges.values().map(|merge| merge.update.map_or(-1, |(result, _)| result as i64));
        ir.set_name(self.op, tf::TPUExecuteAndUpdateVariables);
        ir.set_loc(self.op, ir.loc(self.launch));
        ir.set_loc(ir.terminator(ir.block_of(self.op)), ir.loc(self.launch));
        ir.set_attrs(self.op, Attrs::default());
        ir.set_attr(self.op, "device_var_reads_indices", ir.int_array(reads, Type::I64));
        ir.set_attr(self.op, "device_var_updates_indices", ir.int_array(updates, Type::I64));
    }
}

/// The ops called `access` among `ops`, which lead away from the execute op, that cannot move to it because an op
/// on the way may touch their variable.
fn blocked_accesses(ir: &Ir, aliases: &Aliases, ops: impl Iterator<Item = OpId>, access: OpName) -> Vec<OpId> {
    let (mut blocked, mut touched) = (Vec::new(), HashSet::<ResourceId>::default());
    for op in ops {
        if ir.name(op) == access {
            let variable = ir.operand(op, 0);
            let unknown = aliases.is_unknown(variable) || touched.contains(&ResourceId::Unknown);
            if unknown || aliases.ids(variable).iter().any(|id| touched.contains(id)) {
                blocked.push(op);
            }
        }
        let direct = ir.operands(op).iter().copied().filter(|&operand| ir.is_resource(ir.ty(operand)));
        let nested = ir.pre_order(op).skip(1).flat_map(|inner| variables::accessed(ir, inner));
        let conflicting =
            nested.filter(|&(_, writes)| writes || access == tf::AssignVariableOp).map(|(variable, _)| variable);
        touched.extend(direct.chain(conflicting).flat_map(|variable| aliases.ids(variable)));
    }
    blocked
}
