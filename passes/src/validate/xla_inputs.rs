//! Checks the entry functions of a module for the `jit` bridge.

use gantry_ir::AttrData;

use crate::prelude::*;
use crate::support::families::{is_entry_function, leads_to_calls};

register!(Pass::module(
    "tf-xla-validate-inputs",
    "Refuses entry functions that call an entry function or are compiled as a whole",
    run
));

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let entries: Vec<OpId> = ir.ops(ir.body(module)).filter(|&op| is_entry_function(ir, op)).collect();
    let mut seen = HashSet::default();
    for &entry in &entries {
        if let Some((call, callee)) = find_call_of_entry(ir, entry, &mut seen) {
            let (outer, inner) = (ir.function_name(entry), ir.function_name(callee));
            let message = format!("entry function `@{outer}` leads to a call of entry function `@{inner}`");
            return Err(Diagnostic::error(ir.loc(entry), message).note(ir.loc(call), "the call"));
        }
    }
    match entries.into_iter().find(|&entry| ir.has_attr(entry, names::COMPILE_DEVICE_TYPE)) {
        None => Ok(()),
        Some(entry) => {
            let message = format!("entry function `@{}` cannot be compiled as a whole", ir.function_name(entry));
            Err(Diagnostic::error(ir.loc(entry), message).hint("put `_xla_compile_device_type` on a call instead"))
        }
    }
}

/// `seen` holds the functions that are known to lead to no such call.
fn find_call_of_entry(ir: &Ir, entry: OpId, seen: &mut HashSet<OpId>) -> Option<(OpId, OpId)> {
    let mut pending = vec![entry];
    while let Some(function) = pending.pop() {
        for call in ir.post_order(function).filter(|&op| is_call(ir.name(op))) {
            let attrs = ir.attrs(call).iter().map(|entry| entry.value);
            let references = attrs.filter(|&attr| matches!(ir.attr_data(attr), AttrData::Symbol { .. }));
            for callee in references.filter_map(|reference| ir.resolve(call, reference)) {
                if is_entry_function(ir, callee) {
                    return Some((call, callee));
                }
                if seen.insert(callee) {
                    pending.push(callee);
                }
            }
        }
    }
    None
}

/// The ops whose callees the bridge follows.
fn is_call(name: OpName) -> bool {
    leads_to_calls(name) || name == tf::XlaCallModule
}
