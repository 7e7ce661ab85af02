//! Checks an imported graph against what the `tpu` bridge assumes, before any pass has changed it.

mod edges;
mod sharding;

use self::edges::Edges;
use crate::prelude::*;
use crate::support::xla::is_string;

register!(Pass::module(
    "tf-tpu-validate-inputs",
    "Refuses graphs whose replication ops, cluster marks or shardings disagree",
    run
));

/// A replicated computation, as its `tf.TPUReplicateMetadata` describes it.
#[derive(Clone, Copy)]
struct Cluster {
    metadata: OpId,
    name: Attr,
    replicas: i64,
    cores: i64,
    soft_placement: bool,
}

fn run(ir: &mut Ir, module: OpId, cx: &mut PassContext) -> Result {
    let (mut clusters, mut boundaries, mut graphs) = (HashMap::default(), Vec::new(), Vec::new());
    for op in ir.post_order(module) {
        match ir.name(op) {
            tf::TPUReplicateMetadata => clusters.extend(describe(ir, op).map(|cluster| (cluster.name, cluster))),
            tf_executor::Graph => graphs.push(op),
            name if is_boundary(name) => boundaries.push(op),
            _ => {}
        }
    }
    let [mark, device_type] = [names::TPU_REPLICATE, names::COMPILE_DEVICE_TYPE].map(|name| ir.ident(name));
    let (sharding_names, tpu) = (sharding::attr_names(ir), ir.string("TPU"));
    let mut edges = Edges::new(ir, &boundaries);
    for op in ir.post_order(module) {
        let name = ir.attrs(op).find(mark);
        let cluster = name.and_then(|name| clusters.get(&name)).copied();
        let computes = computes(ir.name(op));
        warn_about_infeed(ir, cx, op);
        if computes {
            edges.check(cx, op, name, cluster)?;
        }
        if let Some(cluster) = cluster {
            check_strings(ir, op, cluster)?;
        }
        if let Some(stated) = sharding_names.iter().find_map(|&name| ir.attrs(op).find(name)).filter(|_| computes) {
            sharding::check(ir, op, stated, cluster)?;
        }
        if ir.attrs(op).find(device_type) == Some(tpu) {
            return Err(ir.error(op, "belongs to a single-core TPU graph, but this bridge takes replicated ones"));
        }
    }
    for graph in graphs {
        if let Some(op) = ir.ops_without_terminator(ir.body(graph)).find(|&op| ir.name(op) != tf_executor::Island) {
            cx.warn(ir.warning(op, "is TensorFlow 1 control flow, which the bridge does not support"));
        }
    }
    Ok(())
}

fn describe(ir: &Ir, metadata: OpId) -> Option<Cluster> {
    Some(Cluster {
        metadata,
        name: ir.attr(metadata, names::TPU_REPLICATE)?,
        replicas: ir.int_attr(metadata, "num_replicas")?,
        cores: ir.int_attr(metadata, names::NUM_CORES_PER_REPLICA).unwrap_or(1),
        soft_placement: ir.flag(metadata, "allow_soft_placement"),
    })
}

/// Whether the op carries values into or out of a cluster.
fn is_boundary(name: OpName) -> bool {
    matches!(
        name,
        tf::TPUReplicatedInput
            | tf::TPUReplicatedOutput
            | tf::TPUPartitionedInput
            | tf::TPUPartitionedInputV2
            | tf::TPUPartitionedOutput
            | tf::TPUPartitionedOutputV2
    )
}

/// Whether the op is in a cluster or outside all of them, unlike those that only give the graph its structure.
fn computes(name: OpName) -> bool {
    !is_boundary(name)
        && !matches!(
            name,
            builtin::Module
                | func::Func
                | func::Return
                | tf_executor::Graph
                | tf_executor::Island
                | tf_executor::Yield
                | tf_executor::Fetch
                | tf::TPUReplicateMetadata
                | tf::OutfeedEnqueueTuple
        )
}

/// Refuses an op that handles strings but is bound to the device.
fn check_strings(ir: &Ir, op: OpId, cluster: Cluster) -> Result {
    if !ir.operands(op).iter().chain(ir.results(op)).any(|&value| is_string(ir, ir.ty(value))) {
        return Ok(());
    }
    // These are folded, deleted or inlined before XLA sees them.
    let vanishes = matches!(
        ir.name(op),
        tf::Const
            | tf::Identity
            | tf::While
            | tf::Assert
            | tf::XlaSetDynamicDimensionSize
            | tf::PartitionedCall
            | tf::StatefulPartitionedCall
            | tf::TPUPartitionedCall
    );
    let may_move = cluster.soft_placement || ir.has_attr(op, names::OUTSIDE_COMPILATION);
    if vanishes || is_boundary(ir.name(op)) || (may_move && !is_placed_on(ir, op, "TPU")) {
        return Ok(());
    }
    let message = "must run on the TPU, but handles strings, which XLA does not have";
    Err(ir.error(op, message).hint("leave its device open, and use soft placement or `tf.tpu.outside_compilation`"))
}

fn warn_about_infeed(ir: &Ir, cx: &mut PassContext, op: OpId) {
    if ir.name(op) == tf::InfeedDequeueTuple && is_placed_on(ir, op, "TPU_REPLICATED_CORE:0") {
        cx.warn(ir.warning(op, "is placed on `TPU_REPLICATED_CORE:0`, which the bridge does not support"));
    }
}

fn is_placed_on(ir: &Ir, op: OpId, device_part: &str) -> bool {
    ir.str_attr(op, names::DEVICE).is_some_and(|device| device.contains(device_part))
}
