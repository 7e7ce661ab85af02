//! Turns each `tf` op's `device` attribute into an enclosing launch.

use crate::prelude::*;
use crate::support::devices::stated_device;
use crate::support::wrap::wrap_in_launch;

register!(Pass::function("tf-device-attribute-to-launch", "Wraps each placed `tf` op in a launch on its device", run));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let placed = |op| {
        let device = stated_device(ir, ir.attr(op, names::DEVICE))?;
        let movable = ir.dialect(op) == Dialect::Tf && !ir.has_trait(op, Trait::Terminator);
        movable.then_some((op, device))
    };
    for (op, device) in ir.post_order(function).filter_map(placed).collect::<Vec<_>>() {
        ir.remove_attr(op, names::DEVICE);
        wrap_in_launch(ir, op, device);
    }
    Ok(())
}
