//! Moving ops into and out of the region of a launch or cluster.

use crate::prelude::*;

/// The values that `region` uses but does not define, in the order in which MLIR finds them.
pub fn live_ins(ir: &Ir, region: RegionId) -> IndexSet<ValueId> {
    let operands = ir.region_post_order(region).flat_map(|op| ir.operands(op)).copied();
    operands.filter(|&value| !ir.region_contains(region, ir.defining_block(value))).collect()
}

/// Whether `value` is defined in one of the regions of `op`, at any depth.
pub fn is_defined_in(ir: &Ir, op: OpId, value: ValueId) -> bool {
    ir.contains(op, ir.block_owner(ir.defining_block(value)))
}

/// The results of `ops`, which share a block, that anything outside them uses.
pub fn live_outs(ir: &Ir, ops: &[OpId]) -> Vec<ValueId> {
    let Some(block) = ops.first().map(|&op| ir.block_of(op)) else { return Vec::new() };
    let members: HashSet<OpId> = ops.iter().copied().collect();
    let outside = |user| ir.ancestor_in(block, user).is_none_or(|ancestor| !members.contains(&ancestor));
    ops.iter().flat_map(|&op| ir.results(op)).copied().filter(|&result| ir.users(result).any(outside)).collect()
}

/// Creates `container`, a launch or a cluster, and moves `ops` into it. It returns `outputs`, whose uses outside it
/// become uses of its results.
pub fn wrap(ir: &mut Ir, at: Point, container: NewOp, ops: &[OpId], outputs: &[ValueId]) -> OpId {
    let container = ir.create(at, container.results(&ir.types(outputs)).regions(1));
    let body = ir.body(container);
    for &op in ops {
        ir.move_op(op, Point::End(body));
    }
    for (index, &output) in outputs.iter().enumerate() {
        ir.replace_uses_if(output, ir.result(container, index), |ir, used| !ir.contains(container, used.op));
    }
    ir.create(Point::End(body), NewOp::new(tf_device::Return, ir.loc(container)).operands(outputs));
    container
}

/// A launch on `device`, a string, for [`wrap`].
pub fn launch(loc: Loc, device: Attr) -> NewOp<'static> {
    NewOp::new(tf_device::Launch, loc).attr(names::DEVICE, device)
}

/// Puts one op in a launch that returns all its results.
pub fn wrap_in_launch(ir: &mut Ir, op: OpId, device: Attr) -> OpId {
    let outputs = ir.results(op).to_vec();
    wrap(ir, Point::Before(op), launch(ir.loc(op), device), &[op], &outputs)
}

/// Moves all of a block's ops but its terminator to `to`.
pub fn move_body(ir: &mut Ir, block: BlockId, to: Point) {
    while let Some(op) = ir.ops_without_terminator(block).next() {
        ir.move_op(op, to);
    }
}

/// Refuses a launch or cluster whose body does not return one value for each of its results.
pub fn require_matching_results(ir: &Ir, op: OpId) -> Result {
    let (results, returned) = (ir.results(op).len(), ir.yielded(ir.body(op)).len());
    if results == returned {
        return Ok(());
    }
    Err(ir.error(op, format!("has {results} results, but its body returns {returned} values")))
}

/// Replaces `op` with the contents of `block`, one of its own, and its results with what that block yields.
pub fn unwrap(ir: &mut Ir, op: OpId, block: BlockId) -> Result {
    if ir.results(op).iter().skip(ir.yielded(block).len()).any(|&result| ir.is_used(result)) {
        return Err(ir.error(op, "must return one value for each of its results"));
    }
    move_body(ir, block, Point::Before(op));
    for (result, value) in ir.results(op).to_vec().into_iter().zip(ir.yielded(block).to_vec()) {
        ir.replace_all_uses(result, value);
    }
    ir.erase(op);
    Ok(())
}
