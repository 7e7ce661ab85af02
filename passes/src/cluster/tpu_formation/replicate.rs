//! Puts a cluster in a `tf_device.replicate`, which takes over from the ops that mark its inputs and outputs.

use crate::prelude::*;
use crate::support::build::defined_by;
use crate::support::devices::MAX_CORES;
use crate::support::outline::remap_operands;
use crate::support::replicate::Replicate;
use crate::support::wrap::live_ins;

const REPLICAS: &str = "num_replicas";

/// The `tf.TPUPartitionedOutputV2` ops that split one result of the cluster, one for each replica.
struct Split {
    ops: Vec<OpId>,
    /// The `tf.TPUReplicatedOutput`, and the identities before it.
    before: Vec<OpId>,
    /// The identities between that op and `ops`.
    between: Vec<OpId>,
}

/// The cluster has the attributes of its metadata op.
pub fn replicate(ir: &mut Ir, cluster: OpId) -> Result {
    let replicas = ir.remove_attr(cluster, REPLICAS).and_then(|count| ir.as_int(count));
    let Some(replicas) = replicas.filter(|count| (1..=MAX_CORES as i64).contains(count)).map(|count| count as usize)
    else {
        return Err(ir.error(cluster, format!("needs metadata with a `{REPLICAS}` from 1 to {MAX_CORES}")));
    };
    let splits: Vec<Option<Split>> = ir.results(cluster).iter().map(|&result| find_split(ir, result)).collect();
    for Split { ops, .. } in splits.iter().flatten() {
        if ops.len() != replicas || ops.iter().any(|&op| ir.results(op).len() != ir.results(ops[0]).len()) {
            return Err(ir.error(ops[0], format!("splits a result that is not split alike in all {replicas} replicas")));
        }
    }
    if replicas == 1 {
        for identity in splits.into_iter().flatten().flat_map(|split| split.between) {
            ir.replace_op(identity, &[ir.operand(identity, 0)]);
        }
        return Ok(());
    }

    let markers = input_markers(ir, cluster, replicas)?;
    let mut replicate = Replicate::create(ir, Point::Before(cluster), ir.loc(cluster), replicas);
    connect_inputs(ir, cluster, &mut replicate, &markers)?;
    ir.move_op(cluster, Point::End(replicate.body));
    let mut returned = Vec::new();
    for (result, split) in ir.results(cluster).to_vec().into_iter().zip(splits) {
        match split {
            Some(split) => returned.extend(connect_split_output(ir, replicate, result, split)),
            None => returned.push(connect_output(ir, replicate, result)?),
        }
    }
    ir.create(Point::End(replicate.body), NewOp::new(tf_device::Return, ir.loc(cluster)).operands(&returned));
    Ok(())
}

fn find_split(ir: &Ir, result: ValueId) -> Option<Split> {
    let mut split = Split { ops: Vec::new(), before: Vec::new(), between: Vec::new() };
    let marker = only_user(ir, result, tf::TPUReplicatedOutput, &mut split.before)?;
    split.before.push(marker);
    for &output in ir.results(marker) {
        split.ops.extend(only_user(ir, output, tf::TPUPartitionedOutputV2, &mut split.between));
    }
    (!split.ops.is_empty()).then_some(split)
}

/// The op called `name` that alone uses `value`, through any identities, which are added to `passed`.
fn only_user(ir: &Ir, mut value: ValueId, name: OpName, passed: &mut Vec<OpId>) -> Option<OpId> {
    loop {
        let user = ir.only_use(value)?.op;
        if ir.name(user) != tf::Identity {
            return Some(user).filter(|&user| ir.name(user) == name);
        }
        passed.push(user);
        value = ir.result(user, 0);
    }
}

/// The `tf.TPUReplicatedInput` ops that feed the cluster, in order of first use, but with the packed ones last.
fn input_markers(ir: &Ir, cluster: OpId, replicas: usize) -> Result<Vec<OpId>> {
    let cores = ir.int_attr(cluster, names::NUM_CORES_PER_REPLICA).unwrap_or(1);
    let mut markers = IndexSet::default();
    for value in live_ins(ir, ir.regions(cluster)[0]) {
        markers.extend(defined_by(ir, value, tf::TPUReplicatedInput));
        if let Some(joiner) = defined_by(ir, value, tf::TPUPartitionedInputV2) {
            let shards = ir.operands(joiner);
            if shards.len() as i64 != cores {
                return Err(ir.error(joiner, format!("has {} operands, but a replica has {cores} cores", shards.len())));
            }
            markers.extend(shards.iter().filter_map(|&shard| defined_by(ir, shard, tf::TPUReplicatedInput)));
        }
    }
    for &marker in &markers {
        let (found, expected) = (ir.operands(marker).len(), if ir.flag(marker, "is_packed") { 1 } else { replicas });
        if found != expected {
            return Err(ir.error(
                marker,
                format!("has {found} operands, but needs {expected}: one if packed, else one a replica"),
            ));
        }
    }
    let mut markers: Vec<OpId> = markers.into_iter().collect();
    markers.sort_by_key(|&marker| ir.operands(marker).len() == 1);
    Ok(markers)
}

fn connect_inputs(ir: &mut Ir, cluster: OpId, replicate: &mut Replicate, markers: &[OpId]) -> Result {
    let (mut inputs, mut arguments, mut joiners) = (Vec::new(), Mapping::default(), IndexSet::default());
    for &marker in markers {
        let argument = ir.push_arg(replicate.body, ir.ty(ir.operand(marker, 0)), ir.loc(cluster));
        inputs.push((argument, ir.operands(marker).to_vec()));
        arguments.insert(ir.result(marker, 0), argument);
        joiners.extend(
            ir.op_users(marker)
                .filter(|&user| ir.name(user) == tf::TPUPartitionedInputV2 && !ir.contains(cluster, user)),
        );
    }
    replicate.set_inputs(ir, inputs);
    remap_operands(ir, ir.regions(cluster)[0], &arguments);
    for joiner in joiners {
        if let Some(user) = ir.op_users(joiner).find(|&user| !ir.contains(cluster, user)) {
            let error = ir.error(user, "uses a value that exists only inside each replica of a TPU computation");
            return Err(error.note(ir.loc(joiner), "the value is defined here"));
        }
        ir.set_operands(joiner, &arguments.apply_all(ir.operands(joiner)));
        ir.move_op(joiner, Point::End(replicate.body));
    }
    let mirrored: Vec<i64> = (0..)
        .zip(markers)
        .filter(|&(_, &marker)| ir.flag(marker, "is_mirrored_variable"))
        .map(|(index, _)| index)
        .collect();
    if !mirrored.is_empty() {
        ir.set_attr(replicate.op, names::MIRRORED_VARIABLES, ir.int_array(mirrored, Type::I64));
    }
    Ok(())
}

/// Gives the replicate a result for each replica of `value`.
fn add_results(ir: &mut Ir, replicate: Replicate, value: ValueId) -> Vec<ValueId> {
    (0..replicate.replicas).map(|_| ir.push_result(replicate.op, ir.ty(value))).collect()
}

fn connect_output(ir: &mut Ir, replicate: Replicate, result: ValueId) -> Result<ValueId> {
    let outputs = add_results(ir, replicate, result);
    for used in ir.uses(result).collect::<Vec<_>>() {
        if ir.name(used.op) != tf::TPUReplicatedOutput {
            // TensorFlow 1 graphs use a result directly, only to make the computation run.
            ir.set_operand(used.op, used.index, outputs[0]);
        } else if ir.results(used.op).len() == outputs.len() {
            ir.replace_results(used.op, &outputs);
        } else {
            return Err(ir.error(used.op, format!("needs a result for each of the {} replicas", outputs.len())));
        }
    }
    Ok(result)
}

/// Splits the result inside the replicate, and returns its shards.
fn connect_split_output(ir: &mut Ir, replicate: Replicate, result: ValueId, split: Split) -> Vec<ValueId> {
    let mut attrs = ir.attrs(split.ops[0]).clone();
    attrs.retain(|entry| tf::TPUPartitionedOutputV2.declares(ir.text(entry.name)));
    let new = NewOp::new(tf::TPUPartitionedOutputV2, ir.loc(replicate.op)).operands(&[result]).attrs(attrs);
    let splitter = ir.create(Point::End(replicate.body), new.results(&ir.result_types(split.ops[0])));
    let shards = ir.results(splitter).to_vec();
    for (core, &shard) in shards.iter().enumerate() {
        for (&op, output) in split.ops.iter().zip(add_results(ir, replicate, shard)) {
            ir.replace_all_uses(ir.result(op, core), output);
        }
    }
    [split.ops, split.between, split.before].concat().into_iter().for_each(|op| ir.erase(op));
    shards
}
