//! Staggers a training loop so that the SparseCore and the TensorCore work at the same time. One iteration of the new
//! loop runs the backward pass of step `i - 2`, the TensorCore's part of step `i - 1` and the forward pass of step `i`.
//! The first two steps start before it, and the last two finish after it.

use gantry_ir::SymbolNamer;

use super::marks::{MARK, Step, marks};
use super::stages::{Stage, Stages, begin_function, call, finish_function};
use super::step_function::join_stages;
use super::training_loop::{Update, forward_returned_resources, owning_loop, updates};
use crate::prelude::*;
use crate::support::build;
use crate::support::control_flow::{ControlFlow, DEFAULT_PARALLEL_ITERATIONS};

register!(
    Pass::module("tf-embedding-pipelining", "Overlaps the embedding and dense parts of consecutive steps", run)
        .differs("A loop that swaps its values is refused. Values that share a start or an update stay apart.")
);

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let marks = marks(ir, module);
    // A model that writes summaries often runs a single step, which cannot be pipelined.
    if marks.as_ref().is_ok_and(Vec::is_empty) || ir.pre_order(module).any(|op| ir.name(op) == tf::WriteSummary) {
        return Ok(());
    }
    let marks = marks?;
    if marks.iter().any(|mark| mark.sequential) {
        marks.iter().filter(|mark| !mark.sequential).for_each(|mark| _ = ir.remove_attr(mark.op, MARK));
        return Ok(());
    }
    let Some(step) = Step::take(ir, &marks)? else { return Ok(()) };
    let training_loop = owning_loop(ir, module, step.function)?;
    let condition = ir.block_owner(training_loop.require_bodies(ir)?[0]);
    forward_returned_resources(ir, step.body);

    let mut namer = SymbolNamer::default();
    let stages = Stages::extract(ir, &step, &mut namer, "")?;
    let updates = updates(ir, &step, &stages)?;
    let loc = ir.loc(training_loop.op);
    let mut pipeliner =
        Pipeliner { step: &step, stages: &stages, updates, condition, loc, namer, iteration_offset: -2 };
    pipeliner.replace(ir, training_loop)?;
    for function in [stages.forward.function, stages.core.function, stages.backward.function, step.function] {
        ir.erase(function);
    }
    Ok(())
}

/// What the new loop carries into iteration `i`.
#[derive(Clone)]
struct State {
    /// The original loop's values for steps `i - 2`, `i - 1` and `i`. The last still lack the TensorCore's updates.
    values: [Vec<ValueId>; 3],
    /// The forward pass's results for steps `i - 2` and `i - 1`.
    forward: [Vec<ValueId>; 2],
    /// The TensorCore's results for step `i - 2`.
    core: Vec<ValueId>,
    /// The host's results for step `i - 1`.
    host: Vec<ValueId>,
    /// Whether steps `i - 2`, `i - 1` and `i` run.
    runs: [ValueId; 3],
}

impl State {
    fn entries(&mut self) -> impl Iterator<Item = &mut ValueId> {
        let lists = self.values.iter_mut().chain(&mut self.forward).chain([&mut self.core, &mut self.host]);
        lists.flatten().chain(&mut self.runs)
    }
}

/// Which loop value holds each entry of a [`State`]. Entries that are equal in every iteration share one.
struct Layout {
    slots: Vec<usize>,
    shape: State,
}

impl Layout {
    fn new(initial: &State, updates: &[Option<Update>]) -> Layout {
        let (mut shape, mut distinct) = (initial.clone(), IndexSet::default());
        // Only the original loop's inputs, which come first, can be equal at the start and differ later.
        let slot = |(index, value): (usize, &mut ValueId)| {
            distinct.insert_full((*value, updates.get(index).copied().flatten())).0
        };
        Layout { slots: shape.entries().enumerate().map(slot).collect(), shape }
    }

    fn pack(&self, mut state: State) -> Vec<ValueId> {
        let mut packed = Vec::new();
        for (value, &slot) in state.entries().zip(&self.slots) {
            if slot == packed.len() {
                packed.push(*value);
            }
        }
        packed
    }

    fn unpack(&self, packed: &[ValueId]) -> State {
        let mut state = self.shape.clone();
        state.entries().zip(&self.slots).for_each(|(value, &slot)| *value = packed[slot]);
        state
    }
}

struct Pipeliner<'a> {
    step: &'a Step,
    stages: &'a Stages,
    /// For each of the original loop's values; `None` if it never changes.
    updates: Vec<Option<Update>>,
    condition: OpId,
    loc: Loc,
    namer: SymbolNamer,
    iteration_offset: i64,
}

impl Pipeliner<'_> {
    fn replace(&mut self, ir: &mut Ir, original: ControlFlow) -> Result {
        let (at, Stages { host, forward, core, backward }) = (Point::Before(original.op), *self.stages);
        let first = original.inputs(ir).to_vec();
        let first_runs = self.test(ir, at, &first);
        let first_host = self.run_host(ir, at, &first);
        self.require(ir, at, first_runs, "[StartStep0] ");
        let mut first_forward = self.run_in_function(ir, at, "start_step_0", &[&first], &[forward, core])?;
        let first_core = first_forward.split_off(ir.results(forward.call).len());

        let second = self.update(&self.update(&first, host, &first_host), core, &first_core);
        let second_runs = self.test(ir, at, &second);
        let second_host = self.run_host(ir, at, &second);
        self.require(ir, at, second_runs, "[StartStep1] ");
        let second_forward = self.run_in_function(ir, at, "start_step_1", &[&second], &[forward])?;

        let third = self.update(&second, host, &second_host);
        let initial = State {
            runs: [first_runs, second_runs, self.test(ir, at, &third)],
            values: [first, second, third],
            forward: [first_forward, second_forward],
            core: first_core,
            host: second_host,
        };
        let (last, body) = self.staggered_loop(ir, original.op, initial);

        self.require(ir, at, last.runs[0], "[FinishStepNm2] ");
        self.run_in_function(ir, at, "finish_step_nm2", &[&last.values[0], &last.forward[0], &last.core], &[backward])?;
        self.require(ir, at, last.runs[1], "");
        let known = [&last.values[1][..], &last.forward[1]];
        let last_core = self.run_in_function(ir, at, "finish_step_nm1", &known, &[core, backward])?;
        ir.replace_op(original.op, &self.update(&last.values[2], core, &last_core));
        join_stages(ir, body, &mut self.iteration_offset)
    }

    /// Puts the new loop before `original`. Returns its final state and its body.
    fn staggered_loop(&mut self, ir: &mut Ir, original: OpId, initial: State) -> (State, OpId) {
        let layout = Layout::new(&initial, &self.updates);
        let inputs = layout.pack(initial);
        let [condition, body] = ["new_while_cond", "new_while_body"].map(|name| self.begin(ir, name, &inputs));
        finish_function(ir, condition, self.loc, &[layout.unpack(ir.args(ir.body(condition))).runs[2]]);
        let state = layout.unpack(ir.args(ir.body(body)));
        let next = layout.pack(self.advance(ir, Point::End(ir.body(body)), state));
        finish_function(ir, body, self.loc, &next);

        let new = NewOp::new(tf::While, self.loc)
            .operands(&inputs)
            .results(&ir.types(&next))
            .attr("cond", ir.reference_to(condition))
            .attr("body", ir.reference_to(body))
            .attr(
                "parallel_iterations",
                ir.attr(original, "parallel_iterations").unwrap_or(ir.int(DEFAULT_PARALLEL_ITERATIONS, Type::I64)),
            )
            .attr("is_stateless", Attr::FALSE)
            .attr("_lower_using_switch_merge", Attr::TRUE)
            .attr(names::DEVICE, Attr::EMPTY_STRING);
        let new = ir.create(Point::Before(original), new);
        (layout.unpack(ir.results(new)), body)
    }

    /// One iteration of the new loop.
    fn advance(&self, ir: &mut Ir, at: Point, state: State) -> State {
        let State { values: [oldest, middle, newest], forward: [oldest_forward, middle_forward], runs, .. } = state;
        let Stages { host, forward, core, backward } = *self.stages;
        self.inline(ir, at, &[&oldest, &oldest_forward, &state.core], &[backward]);
        let middle_core = self.inline(ir, at, &[&middle, &middle_forward], &[core]);
        let newest = self.update(&newest, core, &middle_core);
        let newest_host = self.run_host(ir, at, &newest);
        let newest_forward = self.inline(ir, at, &[&newest], &[forward]);
        let next = self.update(&newest, host, &newest_host);
        State {
            runs: [runs[1], runs[2], self.test(ir, at, &next)],
            values: [middle, newest, next],
            forward: [middle_forward, newest_forward],
            core: middle_core,
            host: newest_host,
        }
    }

    /// Calls a new function that [inlines](Self::inline) `stages`.
    fn run_in_function(
        &mut self,
        ir: &mut Ir,
        at: Point,
        name: &str,
        known: &[&[ValueId]],
        stages: &[Stage],
    ) -> Result<Vec<ValueId>> {
        let args = known.concat();
        let function = self.begin(ir, name, &args);
        let parameters = ir.args(ir.body(function)).to_vec();
        let results = self.inline(ir, Point::End(ir.body(function)), &[&parameters], stages);
        finish_function(ir, function, self.loc, &results);
        join_stages(ir, function, &mut self.iteration_offset)?;
        let call = call(ir, at, self.loc, function, &args);
        Ok(ir.results(call).to_vec())
    }

    /// Copies the ops of `stages`, and returns all their results. `known` holds one step's loop values, then the
    /// results of the TPU stages before these.
    fn inline(&self, ir: &mut Ir, at: Point, known: &[&[ValueId]], stages: &[Stage]) -> Vec<ValueId> {
        let originals =
            [ir.args(self.step.body), ir.results(self.stages.forward.call), ir.results(self.stages.core.call)];
        let (mut mapping, mut results) = (Mapping::default(), Vec::new());
        mapping.insert_all(&originals.concat(), &known.concat());
        for stage in stages {
            let (body, site) = (ir.body(stage.function), ir.loc(stage.call));
            for (arg, value) in ir.args(body).to_vec().into_iter().zip(mapping.apply_all(ir.operands(stage.call))) {
                mapping.insert(arg, build::cast(ir, at, site, value, ir.ty(arg)));
            }
            for op in ir.ops_without_terminator(body).collect::<Vec<_>>() {
                let copy = ir.clone_op(op, at, &mut mapping);
                ir.set_loc(copy, ir.call_site(ir.loc(op), site));
            }
            let values = mapping.apply_all(ir.yielded(body));
            mapping.insert_all(ir.results(stage.call), &values);
            results.extend(values);
        }
        results
    }

    fn run_host(&self, ir: &mut Ir, at: Point, values: &[ValueId]) -> Vec<ValueId> {
        let mut mapping = Mapping::default();
        mapping.insert_all(ir.args(self.step.body), values);
        let call = ir.clone_op(self.stages.host.call, at, &mut mapping);
        ir.results(call).to_vec()
    }

    /// `values` with those that `stage` updates taken from its `results`.
    fn update(&self, values: &[ValueId], stage: Stage, results: &[ValueId]) -> Vec<ValueId> {
        let updated = |update: &Option<Update>| update.filter(|update| update.call == stage.call);
        values
            .iter()
            .zip(&self.updates)
            .map(|(&old, update)| updated(update).map_or(old, |new| results[new.result]))
            .collect()
    }

    fn test(&self, ir: &mut Ir, at: Point, values: &[ValueId]) -> ValueId {
        let call = call(ir, at, self.loc, self.condition, values);
        ir.result(call, 0)
    }

    /// The steps outside the loop always run, so the program checks that the original would have run them.
    fn require(&self, ir: &mut Ir, at: Point, runs: ValueId, label: &str) {
        let message = format!("{label}Auto-pipelining requires at least two steps.");
        let message = build::string_constant(ir, at, self.loc, &[1], &message);
        ir.create(
            at,
            NewOp::new(tf::Assert, self.loc).operands(&[runs, message]).attr("summarize", ir.int(3, Type::I64)),
        );
    }

    fn begin(&mut self, ir: &mut Ir, name: &str, args: &[ValueId]) -> OpId {
        let name = self.namer.unique(ir, self.step.function, name);
        begin_function(ir, self.step, self.loc, name, &ir.types(args))
    }
}
