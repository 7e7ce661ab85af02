//! The module that a compile op carries: a cluster's function as `@main`, with all that it calls.

use gantry_ir::{PrintOptions, SymbolNamer};

use crate::prelude::*;
use crate::support::symbols::function_references;

pub fn module_text(ir: &Ir, entry: OpId, debug_info: bool) -> Result<Vec<u8>> {
    let source = ir.enclosing(entry, builtin::Module).unwrap_or(ir.module());
    let missing = || ir.error(source, "needs `tf.versions` for the programs that TPUs compile");
    let versions = ir.attr(source, names::VERSIONS).ok_or_else(missing)?;

    let mut program = ir.sibling();
    let module = program.module();
    program.set_loc(module, Loc::UNKNOWN);
    program.set_symbol_name(module, ir.ident("module_unknown_graph"));
    program.set_attr(module, names::VERSIONS, versions);

    // The entry trades its name for `main`, so a callee that has that name needs another.
    let (main, entry_name) = (ir.ident("main"), ir.ident(ir.function_name(entry)));
    let displaced = SymbolNamer::default().unique(ir, entry, "main");
    let rename = |name| match name {
        _ if name == entry_name => main,
        _ if name == main => displaced,
        _ => name,
    };
    let (mut pending, mut copied) = (vec![entry], HashSet::default());
    while let Some(function) = pending.pop() {
        if !copied.insert(function) {
            continue;
        }
        // Their order decides that of the functions, and so the program's fingerprint.
        let callees: Vec<OpId> =
            function_references(ir, function, function).into_iter().map(|(callee, _)| callee).collect();
        let copy = program.import(ir, function, Point::End(program.body(module)));
        program.set_symbol_name(copy, rename(ir.ident(ir.function_name(function))));
        if function == entry {
            program.remove_attr(copy, "sym_visibility");
        } else {
            program.set_private(copy);
        }
        if callees.iter().any(|&callee| callee == entry || ir.symbol_name(callee) == Some(main)) {
            for op in program.pre_order(copy).collect::<Vec<_>>() {
                program.map_references(op, rename);
            }
        }
        pending.extend(callees);
    }
    Ok(program.print_to_vec(module, PrintOptions { debug_info, ..PrintOptions::default() }))
}
