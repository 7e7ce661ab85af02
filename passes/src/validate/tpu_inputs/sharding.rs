//! Checks that an op's sharding fits its results and the cores of its cluster.

use prost::Message;

use super::Cluster;
use crate::prelude::*;
use crate::support::sharding::{Kind, Sharding};

/// The attributes that hold a sharding. The first one present counts.
pub fn attr_names(ir: &Ir) -> [Ident; 2] {
    [names::XLA_SHARDING, "sharding"].map(|name| ir.ident(name))
}

/// Only a binary sharding is checked here. `tf-tpu-sharding-identification` reads the others.
pub fn check(ir: &Ir, op: OpId, stated: Attr, cluster: Option<Cluster>) -> Result {
    let Some(sharding) = ir.as_bytes(stated).and_then(|bytes| Sharding::decode(bytes).ok()) else { return Ok(()) };
    if let Some(cluster) = cluster {
        check_cores(ir, op, &sharding, cluster.cores)?;
    }
    let (parts, results) = (sharding.elements.len(), ir.results(op).len());
    if sharding.kind() == Kind::Tuple && parts != results {
        return Err(ir.error(op, format!("needs one sharding for each result, but has {parts} for {results}")));
    }
    Ok(())
}

fn check_cores(ir: &Ir, op: OpId, sharding: &Sharding, cores: i64) -> Result {
    match (sharding.kind(), &sharding.tile_devices[..]) {
        (Kind::Tuple, _) => sharding.elements.iter().try_for_each(|part| check_cores(ir, op, part, cores)),
        (Kind::Maximal, &[core]) if (0..cores).contains(&core) => Ok(()),
        (Kind::Maximal, &[core]) => {
            Err(ir.error(op, format!("is assigned to core {core}, but `num_cores_per_replica` is {cores}")))
        }
        (Kind::Maximal, listed) => {
            Err(ir.error(op, format!("has a maximal sharding on {} cores, where it needs exactly one", listed.len())))
        }
        _ => Ok(()),
    }
}
