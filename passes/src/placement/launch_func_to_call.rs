//! Turns each outlined launch into a call that the runtime can run.

use crate::prelude::*;

register!(Pass::module(
    "tf-device-convert-launch-func-to-tf-call",
    "Turns each outlined launch into a placed `tf.PartitionedCall`",
    run
));

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    for launch in ir.find_all(module, tf_device::LaunchFunc) {
        let mut attrs = Attrs::default();
        for (from, to) in [("func", "f"), (names::DEVICE, names::DEVICE)] {
            ir.attr(launch, from).into_iter().for_each(|value| attrs.set(ir, to, value));
        }
        for name in names::CALL_OPTIONS {
            attrs.set(ir, name, Attr::EMPTY_STRING);
        }
        ir.set_name(launch, tf::PartitionedCall);
        ir.set_attrs(launch, attrs);
        ir.set_loc(launch, ir.loc(module));
    }
    Ok(())
}
