//! Replaces each outlined TPU cluster with an op that compiles its program, and one for each core that executes it.

mod compile;
mod embed;
mod execute;
mod fingerprint;
mod metadata_text;
mod tiles;

use crate::prelude::*;
use crate::support::build::{defined_by, is_defined_before};
use crate::support::cluster_func::parallel_parent;
use crate::support::devices::{self, Assignment, Core, Devices};
use crate::support::replicate::Replicate;
use crate::support::sharding::Sharding;
use crate::support::wrap::wrap_in_launch;
use crate::support::xla::check_replication_marks;

const METADATA_AS_TEXT: &str = "tpu-compile-metadata-debug";

register!(
    Pass::module("tf-tpu-rewrite", "Lowers each outlined TPU cluster to compile and execute ops", run)
        .options(&[PassOption::flag(METADATA_AS_TEXT, false, "Writes the compile metadata in protobuf's text format")])
        .consumes_clusters()
        .differs(
            "Where TensorFlow connects the wrong values or gives them wrong types, the program is kept right: host \
             regions that return results, partly replicated or dynamic tiles, and a callee named `main`."
        )
);

/// One cluster, and where it runs.
struct Cluster {
    op: OpId,
    /// The `tf_device.parallel_execute` that runs it beside its host code, or else the cluster itself.
    outer: OpId,
    devices: Assignment,
    inputs: Vec<Sharding>,
    outputs: Vec<Sharding>,
}

impl Cluster {
    fn replicas(&self) -> usize {
        self.devices.cores.len()
    }

    fn cores(&self) -> usize {
        self.devices.cores[0].len()
    }
}

fn run(ir: &mut Ir, module: OpId, cx: &mut PassContext) -> Result {
    let devices = Devices::of(ir, module)?;
    let (mut clusters, mut statuses) = (Vec::new(), IndexMap::<Attr, Vec<OpId>>::default());
    for op in ir.post_order(module) {
        if ir.name(op) == tf_device::ClusterFunc {
            clusters.push(op);
        } else if ir.name(op) == tf::TPUCompilationResult {
            let cluster_name = ir.string_attr(op, names::COMPILATION_STATUS);
            let missing = || ir.error(op, "needs the name of its cluster in `_tpu_compilation_status`");
            statuses.entry(cluster_name.ok_or_else(missing)?).or_default().push(op);
        }
    }
    for op in clusters {
        let name = ir.string_attr(op, names::REPLICATION_INFO);
        check_replication_marks(ir, op, name, ir.string_attr(op, names::COMPILE_DEVICE_TYPE))?;
        // A cluster without a name is not for a TPU.
        let Some(name) = name else { continue };
        let cluster = examine(ir, op, &devices)?;
        let compiled = compile::build(ir, &cluster, cx)?;
        connect_placeholders(ir, &cluster, compiled, statuses.get(&name).map_or(&[], Vec::as_slice))?;
        assign_replicas(ir, &cluster);
        execute::build(ir, &cluster, compiled)?;
    }
    for op in statuses.into_values().flatten() {
        if let Some(user) = ir.op_users(op).next() {
            return Err(ir.error(op, "is used, but names no TPU cluster").note(ir.loc(user), "used here"));
        }
        ir.erase(op);
    }
    Ok(())
}

fn examine(ir: &Ir, op: OpId, devices: &Devices) -> Result<Cluster> {
    let outer = parallel_parent(ir, op).unwrap_or(op);
    if outer == op && ir.enclosing(op, tf_device::ParallelExecute).is_some() {
        return Err(ir.error(op, "must be directly inside the `tf_device.parallel_execute` around it"));
    }
    check_partitioned_ops(ir, op, outer)?;
    check_host_functions(ir, outer)?;
    devices::required_cores_per_replica(ir, op)?;
    Ok(Cluster {
        op,
        outer,
        devices: devices.assign(ir, op, Replicate::around(ir, op).map_or(1, |replicate| replicate.replicas))?,
        inputs: shardings(ir, op, names::INPUT_SHARDINGS, ir.operands(op).len())?,
        outputs: shardings(ir, op, names::OUTPUT_SHARDINGS, ir.results(op).len())?,
    })
}

/// A partitioned value exists only on the cores, so no host op can stand between it and the cluster.
fn check_partitioned_ops(ir: &Ir, cluster: OpId, outer: OpId) -> Result {
    let between = |partitioned, op| {
        ir.error(partitioned, "must be connected directly to its TPU cluster")
            .note(ir.loc(op), "this op is between them")
    };
    for user in ir.op_users(outer).collect::<IndexSet<_>>() {
        if let Some(output) = ir.op_users(user).find(|&op| ir.name(op) == tf::TPUPartitionedOutputV2) {
            return Err(between(output, user));
        }
    }
    for source in ir.operands(cluster).iter().filter_map(|&operand| ir.defining_op(operand)).collect::<IndexSet<_>>() {
        if let Some(input) =
            ir.operands(source).iter().find_map(|&value| defined_by(ir, value, tf::TPUPartitionedInputV2))
        {
            return Err(between(input, source));
        }
    }
    Ok(())
}

fn check_host_functions(ir: &Ir, outer: OpId) -> Result {
    let outlined = |block: &BlockId| ir.first_op(*block).is_some_and(|op| ir.name(op) == tf_device::LaunchFunc);
    let leading = ir.child_blocks(outer).take_while(outlined).count();
    if leading > 2 || ir.child_blocks(outer).filter(outlined).count() > leading {
        return Err(ir.error(outer, "may hold at most two `tf_device.launch_func` regions, and only before the others"));
    }
    Ok(())
}

fn shardings(ir: &Ir, op: OpId, name: &str, count: usize) -> Result<Vec<Sharding>> {
    let Some(entries) = ir.array_attr(op, name) else {
        return Err(ir
            .error(op, format!("needs an array `{name}`"))
            .hint("run `tf-tpu-sharding-identification` first"));
    };
    if entries.len() != count {
        return Err(ir.error(op, format!("needs {count} entries in `{name}`, but has {}", entries.len())));
    }
    let invalid = |index| ir.error(op, format!("has an entry #{index} in `{name}` that is not an XLA sharding"));
    entries.iter().enumerate().map(|(index, &entry)| Sharding::of(ir, entry).ok_or_else(|| invalid(index))).collect()
}

/// Gives the program's key and the compile status to the ops that waited for them, and asserts that status.
fn connect_placeholders(ir: &mut Ir, cluster: &Cluster, compiled: OpId, statuses: &[OpId]) -> Result {
    let (status, key) = (ir.result(compiled, 0), ir.result(compiled, 1));
    for placeholder in ir.find_all(cluster.outer, tf::_XlaCompileMlirPlaceholderProgramKey) {
        ir.replace_op(placeholder, &[key]);
    }
    let (at, compiler) = (Point::Before(cluster.outer), cluster.devices.compiler);
    let mut checked = status;
    for &placeholder in statuses {
        if let Some(user) = ir.op_users(placeholder).find(|&user| !is_defined_before(ir, status, user)) {
            let error = ir.error(user, "uses a compile status before, or outside the region where, it is known");
            return Err(error.note(ir.loc(cluster.op), "this cluster is compiled here"));
        }
        // The identity keeps the placeholder's location, and so the node name by which a caller fetches it.
        let device = devices::stated_device(ir, ir.attr(placeholder, names::DEVICE));
        let identity = NewOp::new(tf::Identity, ir.loc(placeholder)).operands(&[checked]).results(&[ir.ty(status)]);
        checked = ir.create_value(at, identity.attr(names::DEVICE, device.unwrap_or(compiler)));
        ir.replace_results(placeholder, &[status]);
    }
    let assertion = ir.create(at, NewOp::new(tf::TPUCompileSucceededAssert, ir.loc(compiled)).operands(&[checked]));
    wrap_in_launch(ir, assertion, compiler);
    Ok(())
}

/// Says on the enclosing replicate what each core's aliases stand for in each replica.
fn assign_replicas(ir: &mut Ir, cluster: &Cluster) {
    let Some(replicate) = Replicate::around(ir, cluster.op) else { return };
    let mut aliases = Attrs::default();
    for core in 0..cluster.cores() {
        let mut define = |alias: Attr, device: fn(Core) -> Attr| {
            let by_replica = ir.array(cluster.devices.cores.iter().map(|replica| device(replica[core])));
            aliases.set(ir, ir.as_str(alias).unwrap_or_default(), by_replica);
        };
        define(devices::core_alias(ir, core), |core| core.tpu);
        define(devices::host_alias(ir, core), |core| core.host);
    }
    ir.set_attr(replicate.op, "devices", ir.dict(aliases));
}
