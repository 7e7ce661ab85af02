//! Lets XLA keep the mirrored variables of a training loop in the layout that it prefers.
//!
//! Each step first reshards them to its program's format, which costs nothing once they are in it. After the loop
//! they go back to the default format. A state variable on each TPU records the format that they are in.

use std::collections::BTreeMap;

use gantry_ir::{PrintOptions, TypeData};
use prost::Message;

use super::compile_metadata::{Arg, CompileMetadata};
use crate::prelude::*;
use crate::support::build::{constant, defined_by};
use crate::support::devices::core_alias;
use crate::support::replicate::Replicate;
use crate::support::wrap::{self, is_defined_in, launch};

register!(
    Pass::module("tf-tpu-variable-runtime-reformatting", "Keeps a loop's mirrored variables in XLA's own layout", run)
        .differs("The state variables are numbered from a hash of the module, not at random.")
);

/// A loop whose one replicate runs one TPU program.
struct Loop {
    op: OpId,
    replicate: Replicate,
    /// Each replica's TPU.
    tpus: Vec<Attr>,
    execute: OpId,
    /// The launch of the compile op.
    compiled: OpId,
    /// By position among the execute op's operands: the handles outside the loop, one for each replica or one for all.
    variables: BTreeMap<usize, Vec<ValueId>>,
}

fn run(ir: &mut Ir, module: OpId, _: &mut PassContext) -> Result {
    let mut numbers = None;
    for op in ir.find_all(module, tf::WhileRegion) {
        let Some(found) = Loop::of(ir, op) else { continue };
        // Programs that share a process need different names, and equal programs should give equal output.
        let numbers = numbers.get_or_insert_with(|| {
            let text = ir.print_to_string(module, PrintOptions::default());
            blake3::Hasher::new().update(text.as_bytes()).finalize_xof()
        });
        found.allow_formatting(ir)?;
        let states: Vec<ValueId> = found.tpus.iter().map(|&tpu| state_variable(ir, op, tpu, numbers)).collect();
        found.format_each_step(ir, &states);
        found.restore_afterwards(ir, states);
    }
    Ok(())
}

impl Loop {
    fn of(ir: &Ir, op: OpId) -> Option<Loop> {
        let replicate = Replicate::of(ir, only(ir, *ir.regions(op).get(1)?, tf_device::Replicate)?)?;
        let tpus = replicate.devices(ir, core_alias(ir, 0)).filter(|tpus| tpus.len() > 1)?.to_vec();
        // More than one execute op means model parallelism, which cannot be resharded.
        let execute = only(ir, ir.region_of(replicate.body), tf::TPUExecuteAndUpdateVariables)?;
        ir.parent(execute).filter(|&parent| ir.name(parent) == tf_device::Launch)?;
        let (&key, operands) = ir.operands(execute).split_last()?;
        let compiled = defined_by(ir, identities(ir, key).last()?, tf_device::Launch)?;
        let compile = ir.wrapped_op(ir.body(compiled))?;
        if ir.name(compile) != tf::_TPUCompileMlir || ir.results(compiled).len() < 2 || tpus.len() != replicate.replicas
        {
            return None;
        }

        let mirrored: HashSet<i64> = ir.ints_attr(replicate.op, names::MIRRORED_VARIABLES)?.into_iter().collect();
        let variable = |(index, &operand): (usize, &ValueId)| {
            let arg = identities(ir, operand).take_while(|&value| ir.only_use(value).is_some()).last()?;
            let own = ir.def(arg) == Def::Argument(replicate.body, ir.position(arg));
            if !own || !mirrored.contains(&(ir.position(arg) as i64)) || !can_format(ir, ir.ty(operand)) {
                return None;
            }
            let inputs = replicate.inputs(ir, ir.position(arg)).iter();
            Some((index, inputs.map(|&input| exclusive_capture(ir, op, replicate.op, input)).collect::<Option<_>>()?))
        };
        let variables: BTreeMap<_, _> = operands.iter().enumerate().filter_map(variable).collect();
        (!variables.is_empty()).then_some(Loop { op, replicate, tpus, execute, compiled, variables })
    }

    /// Tells the compiler which arguments it may lay out, and which result updates each.
    fn allow_formatting(&self, ir: &mut Ir) -> Result {
        let compile = ir.wrapped_op(ir.body(self.compiled)).expect("the launch wraps the compile op");
        let invalid = || ir.error(compile, "needs `metadata` that describes each operand of its execute op");
        let bytes = ir.bytes_attr(compile, "metadata");
        let mut metadata = bytes.and_then(|bytes| CompileMetadata::decode(bytes).ok()).ok_or_else(invalid)?;
        for &index in self.variables.keys() {
            metadata.args.get_mut(index).ok_or_else(invalid)?.enable_xla_sharding = Arg::SHARDING_ALLOWED;
        }
        let indices = |name| ir.ints_attr(self.execute, name).unwrap_or_default();
        for (read, update) in indices("device_var_reads_indices").into_iter().zip(indices("device_var_updates_indices"))
        {
            let arg = metadata.args.get_mut(read as usize).ok_or_else(invalid)?;
            if arg.enable_xla_sharding == Arg::SHARDING_ALLOWED {
                arg.retval_index_for_sharding = update as i32;
            }
        }
        ir.set_attr(compile, "metadata", ir.string(metadata.encode_to_vec()));
        Ok(())
    }

    fn format_each_step(&self, ir: &mut Ir, states: &[ValueId]) {
        let mut replicate = self.replicate;
        let mut inputs = replicate.all_inputs(ir);
        let state = ir.push_arg(replicate.body, ir.ty(states[0]), ir.loc(replicate.op));
        inputs.push((state, states.to_vec()));
        replicate.set_inputs(ir, inputs);
        ir.retain_attrs(replicate.op, |name| matches!(name, "devices" | "n" | names::OPERAND_SEGMENTS));

        let variables = self.variables.keys().map(|&index| ir.operand(self.execute, index));
        let operands: Vec<ValueId> = variables.chain([ir.result(self.compiled, 1), state]).collect();
        let launch = self.launch(ir);
        self.reshard(ir, Point::Before(launch), ir.loc(launch), &operands);
    }

    fn restore_afterwards(&self, ir: &mut Ir, states: Vec<ValueId>) {
        let (at, loc) = (ir.after(self.op), ir.loc(self.op));
        let default_format = ir.dense_strings(ir.tensor(&[3], Type::STRING), vec![Box::default(); 3]);
        let default_format = constant(ir, at, loc, default_format.expect("three strings fit the type"));
        let mut replicate = Replicate::create(ir, at, loc, self.replicate.replicas);
        ir.set_attr(replicate.op, "devices", ir.attr(self.replicate.op, "devices").expect("the replicas have TPUs"));
        let handles = self.variables.values().cloned().chain([states]);
        let inputs: Vec<_> =
            handles.map(|handles| (ir.push_arg(replicate.body, ir.ty(handles[0]), loc), handles)).collect();
        replicate.set_inputs(ir, inputs);

        let mut operands = ir.args(replicate.body).to_vec();
        let state = operands.remove(replicate.replicated_args - 1);
        operands.extend([default_format, state]);
        self.reshard(ir, Point::End(replicate.body), loc, &operands);
        ir.create(Point::End(replicate.body), NewOp::new(tf_device::Return, loc));
    }

    fn launch(&self, ir: &Ir) -> OpId {
        ir.block_owner(ir.block_of(self.execute))
    }

    /// `operands` are the variables, the format's key and the state variable.
    fn reshard(&self, ir: &mut Ir, at: Point, loc: Loc, operands: &[ValueId]) {
        let reshard = ir.create(at, NewOp::new(tf::TPUReshardVariables, loc).operands(operands));
        let device = ir.attr(self.launch(ir), names::DEVICE).expect("the verifier requires a launch's device");
        wrap::wrap(ir, at, launch(ir.loc(self.launch(ir)), device), &[reshard], &[]);
    }
}

/// The op called `name` in `region`, if there is exactly one.
fn only(ir: &Ir, region: RegionId, name: OpName) -> Option<OpId> {
    let mut found = ir.region_post_order(region).filter(|&op| ir.name(op) == name);
    found.next().filter(|_| found.next().is_none())
}

/// `value`, then each value that it is an identity of.
fn identities(ir: &Ir, value: ValueId) -> impl Iterator<Item = ValueId> {
    std::iter::successors(Some(value), |&value| match ir.def(value) {
        Def::Result(op, index) if matches!(ir.name(op), tf::Identity | tf::IdentityN) => {
            ir.operands(op).get(index).copied()
        }
        _ => None,
    })
}

/// XLA cannot reformat 64-bit elements.
fn can_format(ir: &Ir, variable: Type) -> bool {
    let &[held] = ir.subtypes(variable) else { return false };
    let element = ir.element(held);
    let narrow = match *ir.type_data(element) {
        TypeData::Int { width, .. } => width != 64,
        TypeData::Float(_) => element != Type::F64,
        _ => false,
    };
    ir.is_resource(variable) && narrow
}

/// The handle outside the loop behind an `input` of its replicate, if nothing else in the loop uses it.
fn exclusive_capture(ir: &Ir, in_loop: OpId, replicate: OpId, input: ValueId) -> Option<ValueId> {
    let (mut handle, mut reader) = (input, replicate);
    for source in identities(ir, input).skip(1) {
        let Some(identity) = ir.only_use(handle).and(ir.defining_op(handle)) else { break };
        (handle, reader) = (source, identity);
    }
    let captured = !is_defined_in(ir, in_loop, handle);
    let elsewhere = |user| user != reader && user != replicate && user != in_loop && ir.contains(in_loop, user);
    (captured && !ir.users(handle).any(elsewhere)).then_some(handle)
}

fn state_variable(ir: &mut Ir, before: OpId, tpu: Attr, numbers: &mut blake3::OutputReader) -> ValueId {
    let mut number = [0; 8];
    numbers.fill(&mut number);
    let name = ir.string(format!("VariablesFormatState_{}", u64::from_le_bytes(number)));
    let ty = ir.with_subtypes(ir.tensor(&[], Type::RESOURCE), &[ir.tensor(&[2], Type::STRING)]);
    let handle = NewOp::new(tf::VarHandleOp, ir.loc(before)).results(&[ty]).attr("shared_name", name);
    ir.create_value(Point::Before(before), handle.attr(names::DEVICE, tpu))
}
