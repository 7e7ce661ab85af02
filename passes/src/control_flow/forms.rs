//! What the functional and the region form of an op have in common.

use crate::prelude::*;
use crate::support::control_flow::DEFAULT_PARALLEL_ITERATIONS;

/// For each region of a generator, the attribute that names its function and the suffix of an outlined one.
pub const GENERATOR_FUNCTIONS: [(&str, &str); 3] =
    [("init_func", "_init"), ("next_func", "_next"), ("finalize_func", "_finalize")];

/// Renames `op`. It keeps its device, its private attributes and those that the new form declares.
pub fn change_form(ir: &mut Ir, op: OpId, form: OpName) {
    ir.set_name(op, form);
    ir.retain_attrs(op, |attr| names::is_placement(attr) || form.declares(attr));
    for (attr, default) in
        [("parallel_iterations", ir.int(DEFAULT_PARALLEL_ITERATIONS, Type::I64)), ("metadata", Attr::EMPTY_STRING)]
    {
        if form.declares(attr) && !ir.has_attr(op, attr) {
            ir.set_attr(op, attr, default);
        }
    }
}
