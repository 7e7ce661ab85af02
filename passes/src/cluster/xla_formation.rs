//! Wraps each outermost call that must be compiled in a cluster.

use super::outlining::FUNCTION_NAME;
use crate::prelude::*;
use crate::support::families::{is_entry_function, leads_to_calls};
use crate::support::wrap::wrap;

register!(Pass::module(
    "tf-xla-cluster-formation",
    "Wraps each outermost call that must be compiled in a cluster",
    run
));

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let is_entry = |&op: &OpId| is_entry_function(ir, op);
    let mut pending: Vec<OpId> = ir.post_order(module).filter(is_entry).collect();
    let mut seen: HashSet<OpId> = pending.iter().copied().collect();
    while let Some(function) = pending.pop() {
        for op in ir.post_order(function).filter(|&op| leads_to_calls(ir.name(op))).collect::<Vec<_>>() {
            if matches!(ir.name(op), tf::PartitionedCall | tf::StatefulPartitionedCall) {
                let callee = ir.callee(op, "f").ok_or_else(|| ir.error(op, "calls no function of this module"))?;
                if ir.has_attr(op, names::COMPILE_DEVICE_TYPE) {
                    wrap_call(ir, op, callee);
                    continue;
                }
                // The runtime overlaps such calls, which it could not do once they were inlined.
                ir.set_attr(callee, "tf._noinline", Attr::TRUE);
            }
            let callees = ir.attrs(op).iter().filter_map(|entry| ir.resolve(op, entry.value));
            pending.extend(callees.filter(|&callee| ir.name(callee) == func::Func && seen.insert(callee)));
        }
    }
    Ok(())
}

fn wrap_call(ir: &mut Ir, call: OpId, callee: OpId) {
    let mut attrs = ir.attrs(call).clone();
    attrs.retain(|entry| names::is_placement(ir.text(entry.name)));
    let cluster = NewOp::new(tf_device::Cluster, ir.loc(call)).attrs(attrs).attr("allow_soft_placement", Attr::TRUE);
    let cluster = cluster.attr(FUNCTION_NAME, ir.string(ir.function_name(callee)));
    let outputs = ir.results(call).to_vec();
    wrap(ir, Point::Before(call), cluster, &[call], &outputs);
}
