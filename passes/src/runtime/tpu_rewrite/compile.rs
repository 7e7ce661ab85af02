//! Builds a cluster's `tf._TPUCompileMlir`, with its metadata.

use gantry_ir::DYNAMIC;
use prost::Message;

use super::fingerprint::fingerprint64;
use super::{Cluster, METADATA_AS_TEXT, embed, metadata_text};
use crate::prelude::*;
use crate::runtime::compile_metadata::{
    Arg, CompileMetadata, CoreDevices, DT_RESOURCE, DeviceAssignment, Dim, Retval, Shape, data_type,
};
use crate::support::cluster_func::program;
use crate::support::wrap::wrap_in_launch;

/// XLA's `StepMarkerLocation`, by number.
pub const STEP_MARKERS: &[&str] = &[
    "STEP_MARK_AT_ENTRY",
    "STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP",
    "STEP_MARK_NONE",
    "STEP_MARK_AT_SECOND_LEVEL_WHILE_LOOP",
];

/// Returns a launch that gives the compile status, then each core's program key.
pub fn build(ir: &mut Ir, cluster: &Cluster, cx: &PassContext) -> Result<OpId> {
    let function = program(ir, cluster.op)?;
    let mut metadata = metadata(ir, cluster, function)?;
    let module = embed::module_text(ir, function, cx.debug_info)?;
    metadata.mlir_fingerprint = fingerprint64(&module);
    let mut metadata = metadata.encode_to_vec();
    if cx.flag(METADATA_AS_TEXT) {
        let unknown = || ir.error(cluster.op, "has a sharding or compile option that cannot be written as text");
        metadata = metadata_text::format(&metadata).ok_or_else(unknown)?.into();
    }

    let (at, loc) = (Point::Before(cluster.outer), ir.loc(cluster.op));
    let mut shapes = ir.operands(cluster.op).to_vec();
    shapes.retain(|&operand| ir.static_shape(ir.ty(operand)).is_none());
    for operand in &mut shapes {
        let shape = NewOp::new(tf::Shape, loc).operands(&[*operand]).results(&[ir.tensor(&[DYNAMIC], Type::I64)]);
        *operand = ir.create_value(at, shape);
    }
    let compile = NewOp::new(tf::_TPUCompileMlir, loc)
        .operands(&shapes)
        .results(&[ir.tensor(&[], Type::STRING)])
        .results(&vec![ir.tensor(&[3], Type::STRING); cluster.cores()])
        .attr("metadata", ir.string(metadata))
        .attr("mlir_module", ir.intern_attr(gantry_ir::AttrData::String { bytes: module.into(), ty: None }));
    let compile = ir.create(at, compile);
    Ok(wrap_in_launch(ir, compile, cluster.devices.compiler))
}

fn metadata(ir: &Ir, cluster: &Cluster, function: OpId) -> Result<CompileMetadata> {
    let (op, replicas, cores) = (cluster.op, cluster.replicas(), cluster.cores());
    let options = ir.bytes_attr(op, "tpu_compile_options_proto");
    if options.is_some_and(|bytes| <()>::decode(bytes).is_err()) {
        return Err(ir.error(op, "has a `tpu_compile_options_proto` that is not a protobuf"));
    }
    let step_marker = match ir.str_attr(op, "step_marker_location") {
        Some("") => Some(0),
        marker => STEP_MARKERS.iter().position(|&known| Some(known) == marker),
    };
    let no_marker = || ir.error(op, format!("needs a `step_marker_location`: one of {}", STEP_MARKERS.join(", ")));
    let no_spmd = || ir.error(op, format!("needs a boolean `{}`", names::USE_SPMD));
    let device_assignment = cluster.devices.ids.as_ref().map(|ids| {
        let of_core = |core| CoreDevices { replica_device_ids: ids[core..].iter().step_by(cores).copied().collect() };
        let computation_devices = (0..cores).map(of_core).collect();
        DeviceAssignment { replica_count: replicas as i32, computation_count: cores as i32, computation_devices }
    });
    Ok(CompileMetadata {
        args: args(ir, cluster, function)?,
        retvals: cluster.outputs.iter().map(|sharding| Retval { sharding: Some(sharding.clone()) }).collect(),
        num_replicas: replicas as i32,
        num_cores_per_replica: cores as i32,
        device_assignment,
        step_marker_location: step_marker.ok_or_else(no_marker)? as i32,
        use_spmd_for_xla_partitioning: ir.bool_attr(op, names::USE_SPMD).ok_or_else(no_spmd)?,
        compile_options: options.map(Vec::from),
        use_shardy_partitioner: ir.flag(op, "use_shardy_partitioner"),
        ..CompileMetadata::default()
    })
}

fn args(ir: &Ir, cluster: &Cluster, function: OpId) -> Result<Vec<Arg>> {
    let bounded: HashSet<i64> = ir.ints_attr(cluster.op, names::DYNAMIC_ARGS).into_iter().flatten().collect();
    let arg = |(index, &operand): (usize, &ValueId)| {
        let ty = ir.ty(operand);
        let foreign =
            || ir.error(cluster.op, format!("has an operand #{index} that is not a tensor of a TensorFlow type"));
        let dtype = data_type(ir, ty).filter(|_| ir.is_tensor(ty)).ok_or_else(foreign)?;
        let dims = ir.shape(ty).unwrap_or_default().iter().map(|&size| Dim { size, ..Dim::default() }).collect();
        Ok(Arg {
            dtype,
            shape: Some(Shape { dims, unknown_rank: ir.shape(ty).is_none() }),
            kind: if dtype == DT_RESOURCE { Arg::VARIABLE } else { Arg::PARAMETER },
            sharding: Some(cluster.inputs[index].clone()),
            is_same_data_across_replicas: ir.port_attr(function, Side::Args, index, names::SAME_DATA)
                == Some(Attr::TRUE),
            // Only the first dimension can be bounded.
            is_bounded_dynamic_dim: vec![bounded.contains(&(index as i64))],
            ..Arg::default()
        })
    };
    ir.operands(cluster.op).iter().enumerate().map(arg).collect()
}
