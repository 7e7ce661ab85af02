//! Rewrites the front end's marks for compilation and replication as the two attributes that the bridge reads.

use crate::prelude::*;
use crate::support::device_name::DeviceName;
use crate::support::xla::DEVICE_TYPES;

register!(Pass::function(
    "tf-canonicalize-compile-and-replicate-attributes",
    "Turns `_tpu_replicate` and `_XlaMustCompile` into `_replication_info` and `_xla_compile_device_type`",
    run
));

fn run(ir: &mut Ir, function: OpId, _: &mut PassContext) -> Result {
    let (replicate, must_compile, tpu) =
        (ir.ident(names::TPU_REPLICATE), ir.ident(names::MUST_COMPILE), ir.string("TPU"));
    let is_marked = |&op: &OpId| ir.attrs(op).iter().any(|entry| entry.name == replicate || entry.name == must_compile);
    let marked: Vec<OpId> = ir.post_order(function).filter(is_marked).collect();
    for op in marked {
        if let Some(cluster) = ir.attrs(op).find(replicate) {
            ir.edit_attrs(op, |cx, attrs| {
                attrs.retain(|entry| entry.name != replicate);
                attrs.set(cx, names::REPLICATION_INFO, cluster);
                attrs.set(cx, names::COMPILE_DEVICE_TYPE, tpu);
            });
        }
        if let Some(wanted) = ir.attrs(op).find(must_compile) {
            convert_must_compile(ir, op, wanted)?;
        }
    }
    Ok(())
}

fn convert_must_compile(ir: &mut Ir, op: OpId, wanted: Attr) -> Result {
    ir.remove_attr(op, names::MUST_COMPILE);
    match (ir.as_bool(wanted), ir.has_attr(op, names::COMPILE_DEVICE_TYPE)) {
        (None, _) => Err(ir.error(op, "has an `_XlaMustCompile` that is neither true nor false")),
        (Some(false), true) => Err(ir.error(op, "is marked for compilation, but has `_XlaMustCompile = false`")),
        (Some(false), false) | (Some(true), true) => Ok(()),
        (Some(true), false) => {
            let device = ir.str_attr(op, names::DEVICE).and_then(DeviceName::parse);
            let kind = device.and_then(|device| device.kind).unwrap_or_default();
            if !DEVICE_TYPES.contains(&kind) {
                return Err(
                    ir.error(op, format!("must be compiled, but is on a `{kind}` device, not a CPU, GPU or TPU"))
                );
            }
            ir.set_attr(op, names::COMPILE_DEVICE_TYPE, ir.string(kind));
            Ok(())
        }
    }
}
