//! Moves the four parts of a step into functions, which the step then calls in turn.

use gantry_ir::SymbolNamer;

use super::marks::{Step, group_of, set_group};
use super::split::{Ops, inputs, split, value_users};
use crate::prelude::*;
use crate::support::outline::remap_operands;

/// One part of a step.
#[derive(Clone, Copy)]
pub struct Stage {
    pub function: OpId,
    /// Its call in the step.
    pub call: OpId,
}

#[derive(Clone, Copy)]
pub struct Stages {
    pub host: Stage,
    pub forward: Stage,
    pub core: Stage,
    pub backward: Stage,
}

impl Stages {
    /// Leaves the step with nothing but the calls. The functions' names start with `prefix`.
    pub fn extract(ir: &mut Ir, step: &Step, namer: &mut SymbolNamer, prefix: &str) -> Result<Stages> {
        let [host, forward, core, backward] = split(ir, step)?;
        let mut stage = |name: &str, ops: &Ops, on_tpu: bool| {
            let stage = outline_stage(ir, step, ops, namer.unique(ir, step.function, &format!("{prefix}{name}")));
            if on_tpu && !ops.is_empty() {
                make_own_computation(ir, step, stage.function);
            }
            stage
        };
        let stages = Stages {
            host: stage("non_tpu", &host, false),
            forward: stage("sc_forward", &forward, true),
            core: stage("core_tpu", &core, true),
            backward: stage("sc_backward", &backward, true),
        };
        step.preamble.iter().for_each(|&op| ir.erase(op));
        Ok(stages)
    }
}

pub fn call(ir: &mut Ir, at: Point, loc: Loc, function: OpId, args: &[ValueId]) -> OpId {
    let mut call = NewOp::new(tf::StatefulPartitionedCall, loc).operands(args).results(ir.signature(function).1);
    for name in names::CALL_OPTIONS {
        call = call.attr(name, Attr::EMPTY_STRING);
    }
    ir.create(at, call.attr("f", ir.reference_to(function)))
}

/// A private function at the end of the module, with no ops yet. [`finish_function`] gives it its results.
pub fn begin_function(ir: &mut Ir, step: &Step, loc: Loc, name: Ident, args: &[Type]) -> OpId {
    let function = ir.create_function(Point::End(ir.block_of(step.function)), loc, name, args, &[]);
    ir.set_private(function);
    function
}

pub fn finish_function(ir: &mut Ir, function: OpId, loc: Loc, results: &[ValueId]) {
    ir.create(Point::End(ir.body(function)), NewOp::new(func::Return, loc).operands(results));
    ir.sync_signature(function);
}

fn outline_stage(ir: &mut Ir, step: &Step, ops: &Ops, name: Ident) -> Stage {
    let from_outside = |&value: &ValueId| ir.defining_op(value).is_none_or(|source| !ops.contains(&source));
    let args: IndexSet<ValueId> = ops.iter().flat_map(|&op| inputs(ir, op)).filter(from_outside).collect();
    let args = Vec::from_iter(args);
    let used_outside = |&value: &ValueId| value_users(ir, value).any(|user| !ops.contains(&user));
    let outputs: Vec<ValueId> = ops.iter().flat_map(|&op| ir.results(op)).copied().filter(used_outside).collect();

    let loc = ir.loc(ir.block_owner(ir.block_of(step.function)));
    let function = begin_function(ir, step, loc, name, &ir.types(&args));
    for op in ir.ops(step.body).filter(|op| ops.contains(op)).collect::<Vec<_>>() {
        ir.move_op(op, Point::End(ir.body(function)));
    }
    let mut parameters = Mapping::default();
    parameters.insert_all(&args, ir.args(ir.body(function)));
    remap_operands(ir, ir.regions(function)[0], &parameters);
    finish_function(ir, function, ir.loc(step.function), &outputs);

    let call = call(ir, ir.before_terminator(step.body), loc, function, &args);
    for (index, &output) in outputs.iter().enumerate() {
        ir.replace_uses_if(output, ir.result(call, index), |ir, used| !ir.contains(function, used.op));
    }
    Stage { function, call }
}

fn make_own_computation(ir: &mut Ir, step: &Step, function: OpId) {
    let at = ir.start(ir.body(function));
    for &op in &step.preamble {
        ir.clone_op(op, at, &mut Mapping::default());
    }
    let group = group_of(ir, step.preamble[0]).and_then(|group| ir.as_str(group)).unwrap_or_default();
    set_group(ir, function, &format!("{group}{}", ir.function_name(function)));
}
