//! Gathers the ops that are placed on one device into as few launches as their dependences allow.

mod dependences;
mod grouping;

use self::dependences::Dependences;
use crate::analysis::callees::Callees;
use crate::analysis::dependents::dependents_before;
use crate::analysis::effects::SideEffects;
use crate::prelude::*;
use crate::support::devices::stated_device;
use crate::support::wrap::{launch, live_outs, wrap};

register!(
    Pass::module("tf-device-cluster-formation", "Gathers the ops placed on each device into launches", run).differs(
        "Ops whose effects conflict keep their order, where TensorFlow may move a write past a read. \
     A launch that would have to wait for itself is split, and a launch that is already there stays."
    )
);

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let (key, mut callees) = (ir.ident(names::DEVICE), None);
    for function in ir.functions(module) {
        let islands =
            ir.post_order(function).filter(|&op| ir.name(op) == tf_executor::Island).map(|island| ir.body(island));
        let has_placed_op = |&block: &BlockId| ir.ops(block).any(|op| device_of(ir, op, key).is_some());
        let blocks: Vec<BlockId> = ir.child_blocks(function).chain(islands).filter(has_placed_op).collect();
        if !blocks.is_empty() {
            let effects = SideEffects::of(ir, function, callees.get_or_insert_with(|| Callees::of(ir)));
            blocks.into_iter().for_each(|block| form_launches(ir, block, &effects, key));
        }
    }
    Ok(())
}

fn device_of(ir: &Ir, op: OpId, key: Ident) -> Option<Attr> {
    let device = stated_device(ir, ir.attrs(op).find(key))?;
    (ir.next_op(op).is_some() && !matches!(ir.name(op), tf_device::Launch | tf_device::LaunchFunc)).then_some(device)
}

fn form_launches(ir: &mut Ir, block: BlockId, effects: &SideEffects, key: Ident) {
    let graph = Dependences::of(ir, block, effects);
    let devices: Vec<Option<Attr>> = graph.ops.iter().map(|&op| device_of(ir, op, key)).collect();
    for group in grouping::group(ir, &graph, &devices) {
        let members: Vec<OpId> = group.members.iter().map(|&member| graph.ops[member]).collect();
        let Some(&last) = members.iter().max_by_key(|&&op| ir.order(op)) else { continue };
        for &op in &members {
            ir.edit_attrs(op, |_, attrs| attrs.retain(|entry| entry.name != key));
        }
        let outputs = live_outs(ir, &members);
        let launch = wrap(ir, ir.after(last), launch(Loc::UNKNOWN, group.device), &members, &outputs);
        // The launch stands where its last op stood, so whatever waited for an earlier one has to follow it.
        let behind = ir.after(launch);
        dependents_before(ir, &[launch], launch, effects).into_iter().for_each(|op| ir.move_op(op, behind));
    }
}
