//! Turns control flow with regions into control flow that names functions, as a graph needs.

use gantry_ir::SymbolNamer;

use super::forms::{GENERATOR_FUNCTIONS, change_form};
use super::node_names::NodeNames;
use super::single_call::{self, Bodies};
use crate::prelude::*;
use crate::support::build::defined_by;
use crate::support::control_flow::{ControlFlow, function_attrs};
use crate::support::outline::{outline, remap_operands};
use crate::support::wrap::live_ins;

register!(
    Pass::module("tf-region-control-flow-to-functional", "Outlines the regions of control flow into functions", run)
        .differs("A loop whose regions only call functions, but reorder their arguments, is outlined like any other.")
);

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let mut outliner = Outliner { module, nodes: NodeNames::default(), symbols: SymbolNamer::default() };
    let has_regions = |&op: &OpId| {
        matches!(ir.name(op), tf::IfRegion | tf::CaseRegion | tf::WhileRegion | tf::GeneratorDatasetRegion)
    };
    // The order, last function first, decides which op gets which name.
    let functions = ir.functions(module).into_iter().rev();
    for op in functions.flat_map(|function| ir.post_order(function)).filter(has_regions).collect::<Vec<_>>() {
        let Some(flow) = ControlFlow::of(ir, op) else {
            outliner.convert_generator(ir, op)?;
            continue;
        };
        flow.require_bodies(ir)?;
        match ir.name(op) {
            tf::IfRegion => outliner.convert_if(ir, op),
            tf::CaseRegion => outliner.convert_case(ir, op),
            _ => outliner.convert_while(ir, op)?,
        }
        // Ops may have left the regions, so XLA needs constants propagated into the functions again.
        ir.set_attr(op, "_xla_propagate_compile_time_consts", Attr::TRUE);
    }
    Ok(())
}

struct Outliner {
    module: OpId,
    nodes: NodeNames,
    symbols: SymbolNamer,
}

impl Outliner {
    fn convert_if(&mut self, ir: &mut Ir, op: OpId) {
        let bodies = single_call::of_if(ir, op).unwrap_or_else(|| {
            let (captures, mut node) = (captures(ir, op), None);
            let mut functions = Vec::new();
            for (index, side) in ["then", "else"].into_iter().enumerate() {
                let name = match ir.str_attr(op, &format!("_{side}_func_name")) {
                    None | Some("") => format!("{}_{side}", node.get_or_insert_with(|| self.nodes.for_op(ir, op))),
                    Some(original) => self.nodes.unique(original),
                };
                let function = self.outline(ir, op, index, &captures, &name);
                functions.push(ir.reference_to(function));
            }
            Bodies { functions, captures }
        });
        make_functional(ir, op, tf::If, function_attrs(tf::If), &bodies);

        if let Some(to_bool) = defined_by(ir, ir.operand(op, 0), tf::ToBool) {
            ir.set_operand(op, 0, ir.operand(to_bool, 0));
            if !ir.any_result_used(to_bool) {
                ir.erase(to_bool);
            }
        }
    }

    fn convert_case(&mut self, ir: &mut Ir, op: OpId) {
        let (captures, node) = (captures(ir, op), self.nodes.for_op(ir, op));
        let mut branches = Vec::new();
        for index in 0..ir.regions(op).len() {
            let function = self.outline(ir, op, index, &captures, &format!("{node}_branch{index}"));
            branches.push(ir.reference_to(function));
        }
        let bodies = Bodies { functions: vec![ir.array(branches)], captures };
        make_functional(ir, op, tf::Case, &["branches"], &bodies);
    }

    fn convert_while(&mut self, ir: &mut Ir, op: OpId) -> Result {
        let passed_on = &ir.yielded(ir.body(op))[1..];
        if !passed_on.is_empty() && passed_on != ir.args(ir.body(op)) {
            return Err(ir.error(op, "has a condition that yields other values than its arguments after the first"));
        }
        let bodies = single_call::of_while(ir, op).unwrap_or_else(|| {
            ir.retain_operands(ir.terminator(ir.body(op)), |index, _| index == 0);
            let (captures, node) = (captures(ir, op), self.nodes.for_op(ir, op));
            // What the regions capture goes round the loop unchanged.
            for &capture in &captures {
                ir.push_operand(ir.terminator(ir.region_body(op, 1)), capture);
                ir.push_result(op, ir.ty(capture));
            }
            let condition = self.outline(ir, op, 0, &captures, &format!("{node}_cond"));
            let body = self.outline(ir, op, 1, &captures, &format!("{node}_body"));
            Bodies { functions: vec![ir.reference_to(condition), ir.reference_to(body)], captures }
        });
        make_functional(ir, op, tf::While, function_attrs(tf::While), &bodies);
        Ok(())
    }

    fn convert_generator(&mut self, ir: &mut Ir, op: OpId) -> Result {
        if let Some(&capture) = captures(ir, op).first() {
            return Err(ir
                .error(op, "cannot become a `tf.GeneratorDataset`, as its regions use a value from outside")
                .note(ir.value_loc(capture), "defined here")
                .hint("pass the value as an operand"));
        }
        let (node, mut functions) = (self.nodes.for_op(ir, op), Vec::new());
        for (index, (_, suffix)) in GENERATOR_FUNCTIONS.into_iter().enumerate() {
            functions.push(single_call::of_block(ir, ir.region_body(op, index)).unwrap_or_else(|| {
                let function = self.outline(ir, op, index, &[], &format!("{node}{suffix}"));
                ir.reference_to(function)
            }));
        }
        ir.retain_attrs(op, |attr| !names::is_placement(attr));
        let bodies = Bodies { functions, captures: Vec::new() };
        make_functional(ir, op, tf::GeneratorDataset, &GENERATOR_FUNCTIONS.map(|(attr, _)| attr), &bodies);
        Ok(())
    }

    fn outline(&mut self, ir: &mut Ir, op: OpId, region: usize, captures: &[ValueId], name: &str) -> OpId {
        let name = self.symbols.unique(ir, self.module, name);
        outline(ir, ir.regions(op)[region], captures, ir.start(ir.body(self.module)), name)
    }
}

/// The outside values that the op's regions use, once each region has its own copy of the constants among them.
fn captures(ir: &mut Ir, op: OpId) -> Vec<ValueId> {
    let mut captures = IndexSet::default();
    for region in ir.regions(op).to_vec() {
        let mut copies = Mapping::default();
        for value in live_ins(ir, region) {
            match ir.defining_op(value).filter(|&op| ir.has_trait(op, Trait::ConstantLike)) {
                Some(constant) => _ = ir.clone_op(constant, ir.start(ir.blocks(region)[0]), &mut copies),
                None => _ = captures.insert(value),
            }
        }
        remap_operands(ir, region, &copies);
    }
    captures.into_iter().collect()
}

fn make_functional(ir: &mut Ir, op: OpId, form: OpName, attrs: &[&str], bodies: &Bodies) {
    ir.remove_regions(op);
    change_form(ir, op, form);
    for (attr, &function) in attrs.iter().zip(&bodies.functions) {
        ir.set_attr(op, attr, function);
    }
    for &capture in &bodies.captures {
        ir.push_operand(op, capture);
    }
}
