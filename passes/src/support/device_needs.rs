//! What a program's own placements and clusters say about the devices that it needs.

use std::collections::BTreeSet;

use super::device_name::DeviceName;
use super::replicate::Replicate;
use super::topology::Topology;
use crate::prelude::*;

/// The devices that the ops and arguments in `scope` are placed on.
pub fn placements(ir: &Ir, scope: OpId) -> BTreeSet<DeviceName<'_>> {
    let mut placed = HashSet::default();
    for op in ir.pre_order(scope) {
        placed.extend(ir.attr(op, names::DEVICE));
        if ir.name(op) == func::Func {
            placed.extend(ir.port_attrs(op, Side::Args).iter().filter_map(|attrs| attrs.get(ir, names::ARG_DEVICE)));
        }
    }
    placed.into_iter().filter_map(|device| DeviceName::parse(ir.as_str(device)?)).collect()
}

/// A value for `--devices` that serves every TPU cluster in `scope`.
pub fn sufficient_tpus(ir: &Ir, scope: OpId) -> String {
    let topology = |op| Topology::parse(ir.bytes_attr(op, names::TOPOLOGY)?).ok();
    let replicas = |op| match ir.name(op) {
        tf::TPUReplicateMetadata => usize::try_from(ir.int_attr(op, "num_replicas")?).ok(),
        _ => Replicate::of(ir, op).map(|replicate| replicate.replicas),
    };
    let (hosts, per_host) = match ir.pre_order(scope).find_map(topology) {
        Some(mesh) => (mesh.hosts.max(1) as usize, mesh.cores_per_host.max(1) as usize),
        None => {
            let replicas = ir.pre_order(scope).filter_map(replicas).fold(1, usize::max);
            let tpus = placements(ir, scope).into_iter().filter(|name| name.kind == Some("TPU"));
            let tasks = tpus.filter_map(|name| name.task).collect::<HashSet<_>>().len();
            if replicas.is_multiple_of(tasks) { (tasks, replicas / tasks) } else { (1, replicas) }
        }
    };
    if hosts == 1 { format!("tpu:{per_host}") } else { format!("tpu:{hosts}x{per_host}") }
}
