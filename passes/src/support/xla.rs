//! What XLA can take, and the marks on ops that it cannot.

use crate::prelude::*;

/// What `_xla_compile_device_type` may be. Empty means wherever the op is placed.
pub const DEVICE_TYPES: [&str; 4] = ["CPU", "GPU", "TPU", ""];

/// Checks an op's `_replication_info` and `_xla_compile_device_type`, each given if it is a string.
pub fn check_replication_marks(ir: &Ir, op: OpId, name: Option<Attr>, kind: Option<Attr>) -> Result {
    match (name, kind.map(|kind| ir.as_str(kind))) {
        (None, None) => Ok(()),
        (None, _) | (_, None) => {
            Err(ir.error(op, "needs both `_replication_info` and `_xla_compile_device_type`, or neither"))
        }
        (Some(Attr::EMPTY_STRING), _) => Err(ir.error(op, "has an empty `_replication_info`")),
        (_, Some(Some(kind))) if DEVICE_TYPES.contains(&kind) => Ok(()),
        _ => Err(ir.error(op, "has an `_xla_compile_device_type` other than CPU, GPU or TPU")),
    }
}

/// Whether the op is marked to run on the host.
pub fn is_outside_compiled(ir: &Ir, op: OpId) -> bool {
    ir.string_attr(op, names::OUTSIDE_COMPILATION).is_some()
}

/// Whether the op, or one around it, is marked to run on the host.
pub fn runs_on_host(ir: &Ir, op: OpId) -> bool {
    ir.ancestors(op).any(|ancestor| is_outside_compiled(ir, ancestor))
}

/// Whether `ty` is a string or a tensor of them.
pub fn is_string(ir: &Ir, ty: Type) -> bool {
    ir.element(ty) == Type::STRING
}

/// Whether values of this type can travel between host and device.
pub fn is_xla_type(ir: &Ir, ty: Type) -> bool {
    !is_string(ir, ty) && !ir.is_resource(ty)
}
