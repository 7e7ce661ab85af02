//! What XLA can take, and the marks on ops that it cannot.

use crate::prelude::*;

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
