//! Spreads a value that all replicas need over the TPU interconnect, instead of copying it from the host to each. The
//! first replica gets the value, the others get zeros, and an all-reduce adds them up.

use gantry_ir::{FloatKind, TypeData};

use crate::prelude::*;
use crate::support::build::int_constant;
use crate::support::devices::{Devices, host_alias};
use crate::support::outline::remap_operands;
use crate::support::replicate::Replicate;
use crate::support::wrap::{is_defined_in, live_ins, wrap_in_launch};

register!(
    Pass::function("tf-xla-broadcast", "Replaces broadcasts from the host with all-reduces inside the cluster", run)
        .reads_module(&[names::DEVICES])
);

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    for cluster in ir.find_all(function, tf_device::Cluster) {
        let replicate = Replicate::around(ir, cluster);
        // `tf-tpu-rewrite` cannot feed broadcasts to a cluster that runs beside host ops.
        let Some(replicate) = replicate.filter(|_| ir.enclosing(cluster, tf_device::ParallelExecute).is_none()) else {
            continue;
        };
        if ir.int_attr(cluster, names::NUM_CORES_PER_REPLICA).is_none() {
            return Err(ir.error(cluster, "needs an integer attribute `num_cores_per_replica`"));
        }
        let shared = |&value: &ValueId| !is_defined_in(ir, replicate.op, value);
        let values = live_ins(ir, ir.regions(cluster)[0]).into_iter().filter(shared);
        let values: Vec<ValueId> = values.filter(|&value| can_all_reduce(ir, ir.ty(value))).collect();
        if !values.is_empty() {
            let assignment = Devices::of(ir, function)?.assign(ir, cluster, replicate.replicas)?;
            let hosts: Vec<Attr> = assignment.cores.iter().map(|cores| cores[0].host).collect();
            broadcast(ir, replicate, cluster, &values, &hosts);
        }
    }
    Ok(())
}

/// The all-reduce works on 32-bit floats, and the zeros need a known shape.
fn can_all_reduce(ir: &Ir, ty: Type) -> bool {
    let narrow = |kind| ["bf16", "f16", "tf32", "f32"].into_iter().any(|name| FloatKind::named(name) == Some(kind));
    matches!(ir.type_data(ir.element(ty)), &TypeData::Float(kind) if narrow(kind)) && ir.static_shape(ty).is_some()
}

/// `hosts` are by replica.
fn broadcast(ir: &mut Ir, mut replicate: Replicate, cluster: OpId, values: &[ValueId], hosts: &[Attr]) {
    let (mut inputs, mut reduced) = (replicate.all_inputs(ir), Mapping::default());
    let start = ir.start(ir.body(cluster));
    let everyone: Vec<i64> = (0..hosts.len() as i64).collect();
    for &value in values {
        let (ty, loc) = (ir.ty(value), ir.value_loc(value));
        let argument = ir.push_arg(replicate.body, ty, ir.loc(replicate.op));
        inputs.push((argument, value_then_zeros(ir, Point::Before(replicate.op), value, hosts)));

        let identity = NewOp::new(tf::Identity, loc)
            .operands(&[argument])
            .results(&[ty])
            .attr(names::ICI_WEIGHT_DISTRIBUTION, Attr::TRUE);
        let identity = ir.create(Point::Before(cluster), identity);
        let on_host = wrap_in_launch(ir, identity, host_alias(ir, 0));
        ir.set_attr(on_host, names::ICI_WEIGHT_DISTRIBUTION, Attr::TRUE);

        let group = int_constant(ir, start, loc, &[1, hosts.len() as i64], Type::I32, &everyone);
        let sum = NewOp::new(tf::XlaAllReduce, loc).operands(&[ir.result(on_host, 0), group]).results(&[ty]);
        let sum = sum.attr("reduce_op", ir.string("Add")).attr("mode", ir.string("CrossReplica"));
        reduced.insert(value, ir.create_value(start, sum));
    }
    replicate.set_inputs(ir, inputs);
    remap_operands(ir, ir.regions(cluster)[0], &reduced);
}

/// The operand for each replica. Replicas on one host share their zeros.
fn value_then_zeros(ir: &mut Ir, at: Point, value: ValueId, hosts: &[Attr]) -> Vec<ValueId> {
    let (ty, loc) = (ir.ty(value), ir.value_loc(value));
    let (mut zeros, mut operands) = (HashMap::default(), vec![value]);
    for host in &hosts[1..] {
        operands.push(*zeros.entry(host).or_insert_with(|| {
            let dummy = NewOp::new(tf::TPUDummyInput, loc).results(&[ty]).attr("shape", ir.shape_attr(ir.shape(ty)));
            ir.create_value(at, dummy.attr(names::ICI_WEIGHT_DISTRIBUTION, Attr::TRUE))
        }));
    }
    operands
}
