//! Splits a cluster with host ops into a `tf_device.parallel_execute`: one launch for the host of each core, and the
//! cluster. Transfers carry values between them, and control flow around a host op is mirrored on the host.

mod block;
mod channel;
mod group;
mod mirror;
mod shards;

use self::channel::{Channels, Endpoint};
use super::MAP_MARK;
use crate::prelude::*;
use crate::support::build::int_constant;
use crate::support::devices::Devices;
use crate::support::wrap::{is_defined_in, launch, require_matching_results};
use crate::support::xla::{is_outside_compiled, is_xla_type, runs_on_host};

register!(
    Pass::module(
        "tf-extract-outside-compilation",
        "Moves the remaining host ops of a cluster into launches that run beside it",
        run
    )
    .differs(
        "Host ops with dynamic shapes always reach the host, where TensorFlow leaves some on the device, \
         deadlocks or emits invalid IR. In an embedded shape function, a value that only the host has is a \
         `tf.Placeholder`. A mapped host op may have several results. With several cores, the host of the first alone \
         returns the cluster's results, where TensorFlow emits invalid IR."
    )
);

/// What the steps of extracting one cluster share.
struct Extraction {
    cluster: OpId,
    channels: Channels,
    /// Whether the module's host ops are mapped over cores, once the first has been seen.
    mapped: Option<bool>,
    debug_info: bool,
}

fn run(ir: &mut Ir, module: OpId, cx: &mut PassContext) -> Result {
    let marks = [names::OUTSIDE_COMPILATION, MAP_MARK].map(|mark| ir.ident(mark));
    let has_mark = |ir: &Ir, op| ir.attrs(op).iter().any(|entry| marks.contains(&entry.name));
    let (mut clusters, mut any_mark) = (Vec::new(), false);
    for op in ir.post_order(module) {
        if ir.name(op) == tf_device::Cluster {
            clusters.push(op);
        }
        if has_mark(ir, op) {
            any_mark = true;
            ensure_outermost(ir, op)?;
        }
    }
    let devices = Devices::of(ir, module)?;

    if any_mark {
        let mut mapped = None;
        for &cluster in &clusters {
            extract(ir, cx, &devices, cluster, &mut mapped)?;
        }
        // Marks also remain on ops that earlier passes lifted out of their cluster.
        for op in ir.post_order(module).filter(|&op| has_mark(ir, op)).collect::<Vec<_>>() {
            ir.retain_attrs(op, |name| name != names::OUTSIDE_COMPILATION && name != MAP_MARK);
        }
    }
    clusters.into_iter().try_for_each(|cluster| ensure_xla_results(ir, cluster))
}

fn ensure_outermost(ir: &Ir, op: OpId) -> Result {
    let outer = ir.ancestors(op).skip(1).find(|&ancestor| is_outside_compiled(ir, ancestor));
    match outer.filter(|_| is_outside_compiled(ir, op)) {
        None => Ok(()),
        Some(outer) => Err(ir
            .error(op, "is marked for outside compilation inside another marked op")
            .note(ir.loc(outer), "the enclosing op")
            .hint("run `tf-mark-ops-for-outside-compilation` first; it keeps only the outermost mark")),
    }
}

fn ensure_xla_results(ir: &Ir, cluster: OpId) -> Result {
    match ir.results(cluster).iter().position(|&result| !is_xla_type(ir, ir.ty(result))) {
        None => Ok(()),
        Some(index) => Err(ir.error(cluster, format!("cannot return result {index}: XLA has no strings or resources"))),
    }
}

fn extract(ir: &mut Ir, cx: &mut PassContext, devices: &Devices, cluster: OpId, mapped: &mut Option<bool>) -> Result {
    let holders = holders_of_host_ops(ir, cluster);
    if holders.is_empty() {
        return Ok(());
    }
    require_matching_results(ir, cluster)?;
    let hosts = devices.hosts_by_core(ir, cluster)?;
    let container = NewOp::new(tf_device::ParallelExecute, ir.loc(cluster)).regions(hosts.len() + 1);
    let parallel = ir.create(Point::Before(cluster), container);
    let (mut launches, mut endpoints) = (Vec::new(), Vec::new());
    for (core, &host) in hosts.iter().enumerate() {
        let host_launch =
            ir.create(Point::End(ir.region_body(parallel, core)), launch(ir.loc(cluster), host).regions(1));
        endpoints.push(open_endpoint(ir, cluster, ir.body(host_launch), core, devices.has_tpu()));
        launches.push(host_launch);
    }

    let channels = Channels::new(ir, cluster, endpoints);
    let mut extraction = Extraction { cluster, channels, mapped: *mapped, debug_info: cx.debug_info };
    for &op in &holders {
        extraction.mirror_control_flow(ir, op)?;
    }
    let destinations: Vec<Point> = launches.iter().map(|&op| Point::End(ir.body(op))).collect();
    let from_host = extraction.move_host_ops(ir, ir.body(cluster), &destinations)?;
    *mapped = extraction.mapped;
    extraction.channels.close(ir);

    finish(ir, parallel, &launches, cluster, &from_host);
    ensure_separated(ir, parallel)?;
    for op in ir.post_order(parallel).filter(|&op| is_outside_compiled(ir, op)).collect::<Vec<_>>() {
        if ir.contains(cluster, op) {
            let message = "this op stays on the device: only `if` and `while` are mirrored on the host";
            cx.warn(Diagnostic::warning(ir.loc(op), message));
        }
        ir.remove_attr(op, names::OUTSIDE_COMPILATION);
    }
    Ok(())
}

/// The cluster and the ops in it that hold a host op, inner ones first. Empty if there is no host op.
fn holders_of_host_ops(ir: &Ir, cluster: OpId) -> Vec<OpId> {
    let mut parents = HashSet::default();
    let mut holders = Vec::new();
    for op in ir.post_order(cluster) {
        let holds = !ir.regions(op).is_empty() && parents.contains(&op);
        if holds {
            holders.push(op);
        }
        if holds || is_outside_compiled(ir, op) {
            parents.extend(ir.parent(op));
        }
    }
    holders
}

/// Starts a host's block with the values that identify its core's transfers.
fn open_endpoint(ir: &mut Ir, cluster: OpId, block: BlockId, core: usize, on_tpu: bool) -> Endpoint {
    let (at, loc) = (Point::End(block), ir.loc(cluster));
    let key = NewOp::new(tf::_XlaCompileMlirPlaceholderProgramKey, loc).results(&[ir.tensor(&[3], Type::STRING)]);
    let program_key = ir.create_value(at, key);
    let ordinal = ir.enclosing(cluster, tf_device::Replicate).map(|_| {
        if !on_tpu {
            return int_constant(ir, at, loc, &[], Type::I64, &[0]);
        }
        let placeholder = NewOp::new(tf::_TPUDeviceOrdinalPlaceholder, loc).results(&[ir.tensor(&[], Type::I64)]);
        ir.create_value(at, placeholder.attr("logical_core", ir.int(core as i64, Type::I64)))
    });
    Endpoint { program_key, ordinal }
}

/// Moves the cluster into the last region, and lets the first host return the results at positions `from_host`.
fn finish(ir: &mut Ir, parallel: OpId, launches: &[OpId], cluster: OpId, from_host: &[usize]) {
    let (loc, terminator) = (ir.loc(cluster), ir.terminator(ir.body(cluster)));
    let mut on_device = vec![true; ir.results(cluster).len()];
    from_host.iter().for_each(|&index| on_device[index] = false);
    for index in from_host.iter().copied().chain((0..on_device.len()).filter(|&index| on_device[index])) {
        let (old, ty) = (ir.result(cluster, index), ir.ty(ir.operand(terminator, index)));
        let new = ir.push_result(parallel, ty);
        ir.replace_all_uses(old, new);
        ir.set_type(old, ty);
    }

    let mut host_values: Vec<ValueId> = from_host.iter().map(|&index| ir.operand(terminator, index)).collect();
    for &host_launch in launches {
        let returned = std::mem::take(&mut host_values);
        ir.create(Point::End(ir.body(host_launch)), NewOp::new(tf_device::Return, loc).operands(&returned));
        for value in returned {
            ir.push_result(host_launch, ir.ty(value));
        }
    }
    ir.retain_operands(terminator, |index, _| on_device[index]);
    ir.retain_results(cluster, |index| on_device[index]);
    ir.move_op(cluster, Point::End(ir.region_body(parallel, launches.len())));
    for &op in launches.iter().chain([&cluster]) {
        ir.create(ir.after(op), NewOp::new(tf_device::Return, loc).operands(ir.results(op)));
    }
}

/// Fails if one side still uses a value of the other, which is so when no transfer can carry it.
fn ensure_separated(ir: &Ir, parallel: OpId) -> Result {
    for &region in ir.regions(parallel) {
        for op in ir.region_post_order(region) {
            let crosses = |&value: &ValueId| {
                !ir.region_contains(region, ir.defining_block(value)) && is_defined_in(ir, parallel, value)
            };
            if let Some(value) = ir.operands(op).iter().copied().find(crosses) {
                return Err(crossing_error(ir, op, value));
            }
        }
    }
    Ok(())
}

fn crossing_error(ir: &Ir, user: OpId, value: ValueId) -> Diagnostic {
    let (here, there) = if runs_on_host(ir, user) { ("host", "device") } else { ("device", "host") };
    let error = ir.error(user, format!("runs on the {here}, but needs a value that cannot be sent from the {there}"));
    error.note(ir.value_loc(value), "the value is defined here").hint(if is_xla_type(ir, ir.ty(value)) {
        "host ops can be nested in `if` and `while`, but in no other op"
    } else {
        "strings and resources cannot be transferred: mark both ops for outside compilation"
    })
}
