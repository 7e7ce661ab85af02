//! Copies of functions whose signature must change for one user only.

use gantry_ir::SymbolNamer;

use crate::prelude::*;
use crate::support::control_flow::ControlFlow;
use crate::support::symbols::copy_function;

/// A shared function is worked on for each of its users, which doubles at every level if each has two.
const MAX_REPEATED_OPS: usize = 10_000_000;
/// A visit to the smallest function takes about as long as this many ops do.
const MIN_VISIT_COST: usize = 64;

pub struct Copies {
    module: OpId,
    /// How often each symbol is named. Counted when first needed, and kept up to date from then on.
    references: Option<HashMap<Ident, usize>>,
    namers: HashMap<String, SymbolNamer>,
    made: usize,
    entered: HashSet<OpId>,
    repeated_ops: usize,
}

impl Copies {
    pub fn new(module: OpId) -> Copies {
        let (references, namers, entered) = Default::default();
        Copies { module, references, namers, made: 0, entered, repeated_ops: 0 }
    }

    /// Records that work on `function` begins. Once this has failed, it always does.
    pub fn enter(&mut self, ir: &Ir, function: OpId) -> Result {
        if !self.entered.insert(function) {
            self.repeated_ops += ir.pre_order(function).count().max(MIN_VISIT_COST);
        }
        self.check_limit(ir, function)
    }

    pub fn check_limit(&self, ir: &Ir, op: OpId) -> Result {
        if self.repeated_ops <= MAX_REPEATED_OPS {
            return Ok(());
        }
        let message = format!("takes the ops to copy or revisit past the limit of {MAX_REPEATED_OPS}");
        Err(ir.error(op, message).hint("call shared functions from a loop instead of from many places"))
    }

    /// How many functions have been copied.
    pub fn made(&self) -> usize {
        self.made
    }

    /// A private copy at the end of the module, named after `function` with `suffix`.
    pub fn copy(&mut self, ir: &mut Ir, function: OpId, suffix: &str) -> OpId {
        let wanted = format!("{}{suffix}", ir.function_name(function));
        let name = self.namers.entry(wanted.clone()).or_default().unique(ir, function, &wanted);
        let copy = copy_function(ir, function, name);
        if let Some(references) = &mut self.references {
            count_references(ir, copy, references);
        }
        self.made += 1;
        self.repeated_ops += ir.pre_order(copy).count();
        copy
    }

    /// Gives a functional op functions that nothing else names, and returns their blocks.
    pub fn unshare(&mut self, ir: &mut Ir, flow: ControlFlow, bodies: &[BlockId]) -> Vec<BlockId> {
        let mut functions = Vec::new();
        for &body in bodies {
            let function = ir.block_owner(body);
            let shared = *self.references_to(ir, function) > 1;
            let own = if shared { self.copy(ir, function, "_lifted") } else { function };
            self.move_reference(ir, function, own);
            functions.push(own);
        }
        flow.set_functions(ir, &functions);
        functions.into_iter().map(|function| ir.body(function)).collect()
    }

    /// Records that a reference to `from` is about to name `to`.
    pub fn move_reference(&mut self, ir: &Ir, from: OpId, to: OpId) {
        if self.references.is_some() {
            *self.references_to(ir, to) += 1;
            let left = self.references_to(ir, from);
            *left = left.saturating_sub(1);
        }
    }

    fn references_to(&mut self, ir: &Ir, function: OpId) -> &mut usize {
        let references = self.references.get_or_insert_with(|| {
            let mut references = HashMap::default();
            count_references(ir, self.module, &mut references);
            references
        });
        references.entry(ir.ident(ir.function_name(function))).or_default()
    }
}

fn count_references(ir: &Ir, root: OpId, references: &mut HashMap<Ident, usize>) {
    for op in ir.pre_order(root) {
        ir.for_each_reference(op, |name| *references.entry(name).or_default() += 1);
    }
}
