//! Tells each replica's embedding enqueue ops which TPU they feed.

use crate::prelude::*;
use crate::support::devices;
use crate::support::families::is_embedding_enqueue;

register!(
    Pass::function(
        "tf-replica-id-to-device-ordinal",
        "Derives the device ordinal of each enqueue op from its replica",
        run
    )
    .reads_module(&[names::DEVICES])
);

pub(super) const REPLICA_ID: &str = "_xla_replica_id";
const ORDINAL: &str = "device_ordinal";

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let ops = ir.post_order(function).filter(|&op| is_embedding_enqueue(ir.name(op)) && ir.has_attr(op, ORDINAL));
    let enqueues: Vec<(OpId, i64)> = ops.filter_map(|op| Some((op, ir.int_attr(op, REPLICA_ID)?))).collect();
    if enqueues.is_empty() {
        return Ok(());
    }
    let tpus = devices::listed(ir, ir.module())?.iter().filter(|device| device.kind == Some("TPU")).count() as i64;
    for &(op, replica) in &enqueues {
        if tpus > 0 && ir.int_attr(op, ORDINAL) == Some(-1) {
            let ordinal = if enqueues.len() == 1 { 0 } else { replica % tpus };
            ir.set_attr(op, ORDINAL, ir.int(ordinal, Type::I64));
        }
    }
    Ok(())
}
