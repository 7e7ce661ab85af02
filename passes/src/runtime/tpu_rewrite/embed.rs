//! The module that a compile op carries: a cluster's function as `@main`, with all that it calls.

use gantry_ir::{PrintOptions, SymbolNamer};

use crate::prelude::*;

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
        let callees = callees(ir, function);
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

/// In the order of MLIR's symbol walk, which finishes a region before it enters the last one found in it.
/// That order decides the order of the functions, and so the program's fingerprint.
fn callees(ir: &Ir, function: OpId) -> Vec<OpId> {
    let mut found = Vec::new();
    let mut visit = |op| {
        let mut names = IndexSet::default();
        ir.for_each_reference(op, |name| _ = names.insert(name));
        found
            .extend(names.iter().filter_map(|&name| ir.lookup(function, name)).filter(|&op| ir.name(op) == func::Func));
    };
    visit(function);
    let mut regions = ir.regions(function).to_vec();
    while let Some(region) = regions.pop() {
        for op in ir.blocks(region).iter().flat_map(|&block| ir.ops(block)) {
            visit(op);
            regions.extend(ir.regions(op));
        }
    }
    found
}
