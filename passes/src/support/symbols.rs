//! Finding and copying the functions that ops name.

use crate::prelude::*;

/// Each function of the module around `near` that an op in `root` names, with that op. The order is that of MLIR's
/// symbol walk, which finishes a region before it enters the last one found in it.
pub fn function_references(ir: &Ir, near: OpId, root: OpId) -> Vec<(OpId, OpId)> {
    let (mut found, mut regions, mut named) = (Vec::new(), Vec::new(), IndexSet::default());
    let mut visit = |op: OpId, regions: &mut Vec<RegionId>| {
        ir.for_each_reference(op, |name| _ = named.insert(name));
        if !named.is_empty() {
            let symbols = std::mem::take(&mut named).into_iter().filter_map(|name| ir.lookup(near, name));
            found.extend(symbols.filter(|&symbol| ir.name(symbol) == func::Func).map(|function| (function, op)));
        }
        if ir.name(op) != builtin::Module {
            regions.extend_from_slice(ir.regions(op));
        }
    };
    visit(root, &mut regions);
    while let Some(region) = regions.pop() {
        ir.blocks(region).iter().flat_map(|&block| ir.ops(block)).for_each(|op| visit(op, &mut regions));
    }
    found
}

/// A private copy of `function` at the end of its module.
pub fn copy_function(ir: &mut Ir, function: OpId, name: Ident) -> OpId {
    let copy = ir.clone_detached(function);
    ir.set_symbol_name(copy, name);
    ir.set_private(copy);
    ir.move_op(copy, Point::End(ir.block_of(function)));
    copy
}
