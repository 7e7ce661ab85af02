//! Merges the islands of each TPU computation into one, in a graph that may use TensorFlow 1 control flow.

mod boundary;
mod merge;

use crate::prelude::*;
use crate::support::islands::wrapped;

register!(Pass::module(
    "tf-executor-tpu-v1-island-coarsening",
    "Merges the islands of each TPU computation into one",
    run
).differs(
    "The merged island keeps any control input without which it would not wait for an effect, and a computation that \
     would then wait for itself is refused. TensorFlow keeps only those of the first island."
));

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let functions: Vec<OpId> = ir.ops(ir.body(module)).filter(|&op| ir.name(op) == func::Func).collect();
    let mut computations = HashMap::<OpId, IndexSet<Attr>>::default();
    for &function in &functions {
        computations.insert(function, ir.pre_order(function).filter_map(|op| computation_of(ir, op)).collect());
    }
    let skipped = reached_by_partitioned_calls(ir, module);
    for function in functions {
        if skipped.contains(&function) {
            ir.set_attr(function, "_skip_island_outlining", Attr::TRUE);
            continue;
        }
        ir.find_all(function, tf_executor::Graph)
            .into_iter()
            .try_for_each(|graph| coarsen(ir, graph, &computations))?;
    }
    Ok(())
}

/// The name of the TPU computation that the op is marked as part of.
fn computation_of(ir: &Ir, op: OpId) -> Option<Attr> {
    ir.string_attr(op, names::COMPILATION_STATUS).or_else(|| {
        let on_tpu = ir.str_attr(op, names::COMPILE_DEVICE_TYPE) == Some("TPU");
        on_tpu.then(|| ir.string_attr(op, names::REPLICATION_INFO).unwrap_or(Attr::UNIT))
    })
}

/// The runtime rewrites these functions itself when it first calls them.
fn reached_by_partitioned_calls(ir: &Ir, module: OpId) -> HashSet<OpId> {
    let (mut pending, mut reached) = (ir.find_all(module, tf::TPUPartitionedCall), HashSet::default());
    while let Some(scope) = pending.pop() {
        for op in ir.pre_order(scope) {
            ir.for_each_reference(op, |name| {
                pending.extend(ir.lookup(op, name).filter(|&symbol| reached.insert(symbol)))
            });
        }
    }
    reached
}

/// `computations` has those of each function's ops.
fn coarsen(ir: &mut Ir, graph: OpId, computations: &HashMap<OpId, IndexSet<Attr>>) -> Result {
    let body = ir.body(graph);
    let mut boundaries = boundary::find(ir, graph)?;
    let mut candidates = HashMap::<Attr, Vec<OpId>>::default();
    for (island, op) in ir.ops(body).filter_map(|node| Some((node, wrapped(ir, node)?))) {
        // An unmarked op joins the computations that its callees hold.
        let callees = ir.attrs(op).iter().filter_map(|entry| computations.get(&ir.resolve(op, entry.value)?));
        match computation_of(ir, op) {
            Some(name) => candidates.entry(name).or_default().push(island),
            None => callees.flatten().for_each(|&name| candidates.entry(name).or_default().push(island)),
        }
    }

    let mut next = ir.first_op(body);
    while let Some(root) = next {
        next = ir.next_op(root);
        let Some(name) = wrapped(ir, root).and_then(|op| computation_of(ir, op)) else { continue };
        let mut members = candidates.remove(&name).unwrap_or_default();
        members.retain(|&island| !ir.is_erased(island) && !ir.is_before(island, root));
        members.extend(boundaries.remove(&name).into_iter().flatten().filter(|&island| !ir.is_erased(island)));
        members.sort_unstable_by_key(|&island| ir.order(island));
        members.dedup();
        if members.len() > 1 {
            next = Some(merge::merge(ir, root, &members)?);
        }
    }
    remove_unmarked_identities(ir, body);
    Ok(())
}

/// They only led into or out of the computation, and would now separate it from its boundary ops.
fn remove_unmarked_identities(ir: &mut Ir, body: BlockId) {
    let merged = ir.ops(body).filter(|&node| ir.name(node) == tf_executor::Island && wrapped(ir, node).is_none());
    let ops = merged.flat_map(|island| ir.ops(ir.body(island)));
    for identity in
        ops.filter(|&op| ir.name(op) == tf::Identity && computation_of(ir, op).is_none()).collect::<Vec<_>>()
    {
        ir.replace_op(identity, &[ir.operand(identity, 0)]);
    }
}
