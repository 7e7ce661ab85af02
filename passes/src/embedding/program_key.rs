//! Gives the host ops that split embedding inputs into mini-batches the key of the compiled program, in place of a
//! placeholder. Where the compilation comes later, the two change places.

use crate::prelude::*;
use crate::support::build::defined_by;
use crate::support::replicate::Replicate;
use crate::support::wrap::{launch, live_ins, live_outs, require_matching_results, wrap};

register!(Pass::function(
    "tf-embedding-program-key",
    "Feeds the compiled program's key to embedding preprocessing",
    run
));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let [splits, csr] = ["mini_batch_splits", "mini_batch_in_csr"].map(|name| ir.ident(name));
    let has = |ir: &Ir, op, mark| ir.attrs(op).find(mark).is_some();
    let marked = |&op: &OpId| op != function && (has(ir, op, splits) || has(ir, op, csr));
    let consumers: Vec<OpId> = ir.post_order(function).filter(marked).collect();
    if consumers.is_empty() {
        return Ok(());
    }
    if let Some(&op) = consumers.iter().find(|&&op| ir.operands(op).is_empty()) {
        return Err(ir.error(op, "preprocesses embeddings, but has no operand for the program key"));
    }

    // Only the ops that find the splits may have to move. The others use their results, and move along.
    let (first, rest): (Vec<OpId>, Vec<OpId>) = consumers.iter().partition(|&&op| has(ir, op, splits));
    let mut compiles = ir.find_all(function, tf::_TPUCompileMlir);
    for op in first.into_iter().chain(rest) {
        if has(ir, op, splits) && earlier_key(ir, &compiles, op).is_none() && order_after_compile(ir, &compiles, op)? {
            compiles = ir.find_all(function, tf::_TPUCompileMlir);
        }
        if let Some(key) = earlier_key(ir, &compiles, op) {
            ir.set_operand(op, 0, key);
        }
    }
    match consumers.into_iter().find(|&op| defined_by(ir, ir.operand(op, 0), tf::Const).is_some()) {
        Some(op) => Err(ir.error(op, "needs a program key, but no `tf._TPUCompileMlir` can give it one")),
        None => Ok(()),
    }
}

/// The key of the first compilation that comes before `op`, as `op` can see it.
fn earlier_key(ir: &Ir, compiles: &[OpId], op: OpId) -> Option<ValueId> {
    compiles.iter().find_map(|&compile| {
        let (mut source, mut key) = (compile, *ir.results(compile).get(1)?);
        loop {
            let block = ir.block_of(source);
            if let Some(user) = ir.ancestor_in(block, op) {
                return ir.is_before(source, user).then_some(key);
            }
            source = ir.block_owner(block);
            let stride = match ir.name(source) {
                tf_device::Launch => 1,
                _ => Replicate::of(ir, source)?.replicas,
            };
            key = *ir.results(source).get(stride * ir.yielded(block).iter().position(|&value| value == key)?)?;
        }
    })
}

/// Puts `op` after the next compilation in its block. Returns whether there is one.
fn order_after_compile(ir: &mut Ir, compiles: &[OpId], op: OpId) -> Result<bool> {
    let launch_around = |op| ir.parent(op).filter(|&parent| ir.name(parent) == tf_device::Launch);
    let anchor = launch_around(op).unwrap_or(op);
    let follows = |&compile: &OpId| ir.block_of(compile) == ir.block_of(anchor) && ir.is_before(anchor, compile);
    let Some(compile) = compiles.iter().filter_map(|&compile| launch_around(compile)).find(follows) else {
        return Ok(false);
    };
    if anchor != op {
        split_launch(ir, anchor, op, compile)?;
        return Ok(true);
    }
    let sources = live_ins(ir, ir.regions(compile)[0]).into_iter().filter_map(|value| ir.defining_op(value));
    let mut in_the_way = sources.filter(|&source| ir.block_of(source) == ir.block_of(op) && !ir.is_before(source, op));
    if let Some(source) = in_the_way.next() {
        let error = ir.error(compile, "must compile before embedding preprocessing, but needs a later value");
        return Err(error.note(ir.loc(op), "the preprocessing is here").note(ir.loc(source), "the value is made here"));
    }
    ir.move_op(compile, Point::Before(op));
    Ok(true)
}

/// Moves `op`, and all in its launch that depends on it, to a launch of their own after `compile`.
fn split_launch(ir: &mut Ir, original: OpId, op: OpId, compile: OpId) -> Result {
    let (body, block) = (ir.body(original), ir.block_of(original));
    require_matching_results(ir, original)?;
    let mut dependents = HashSet::from_iter([op]);
    let (late, early): (Vec<OpId>, Vec<OpId>) = ir.ops_without_terminator(body).partition(|&candidate| {
        let is_late = dependents.contains(&candidate);
        if is_late {
            dependents.extend(ir.op_users(candidate).filter_map(|user| ir.ancestor_in(body, user)));
        }
        is_late
    });
    for (&result, &value) in ir.results(original).iter().zip(ir.yielded(body)) {
        let too_early = |&user: &OpId| ir.ancestor_in(block, user).is_some_and(|user| !ir.is_before(compile, user));
        if ir.defining_op(value).is_some_and(|source| dependents.contains(&source))
            && let Some(user) = ir.users(result).find(too_early)
        {
            let error = ir.error(user, "uses the result of embedding preprocessing, which must wait for the program");
            return Err(error.note(ir.loc(compile), "the program is compiled here"));
        }
    }

    let device = ir.attr(original, names::DEVICE).unwrap_or(Attr::EMPTY_STRING);
    for (ops, before) in [(late, compile), (early, original)] {
        wrap(ir, ir.after(before), launch(ir.loc(before), device), &ops, &live_outs(ir, &ops));
    }
    let values = ir.yielded(body).to_vec();
    ir.replace_op(original, &values);
    Ok(())
}
