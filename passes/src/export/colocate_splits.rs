//! Runs each unplaced `tf.Split` where its input is made, so that only the shards cross the network.

use crate::prelude::*;
use crate::support::build::defined_by;

register!(Pass::function(
    "tf-tpu-colocate-splits",
    "Colocates each unplaced `tf.Split` with the op that feeds it",
    run
));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    for split in ir.find_all(function, tf::Split) {
        if ir.str_attr(split, names::DEVICE).is_some_and(|device| !device.is_empty()) || colocation(ir, split).is_some()
        {
            continue;
        }
        if let Some(group) = ir.operands(split).iter().find_map(|&operand| colocation(ir, producer(ir, operand)?)) {
            ir.set_attr(split, names::COLOCATION, group);
        }
    }
    Ok(())
}

fn colocation(ir: &Ir, op: OpId) -> Option<Attr> {
    ir.attr(op, names::COLOCATION).filter(|&group| ir.as_array(group).is_some())
}

/// The op behind an island's output.
fn producer(ir: &Ir, value: ValueId) -> Option<OpId> {
    let island = defined_by(ir, value, tf_executor::Island)?;
    ir.defining_op(*ir.yielded(ir.body(island)).get(ir.position(value))?)
}
