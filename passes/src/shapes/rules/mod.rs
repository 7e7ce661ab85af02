//! What each op does to shapes: a table of short rules, one file to a family of ops.
//!
//! A rule gives the shapes of the first results, or `None` to leave the op alone: when an attribute is missing, or
//! the operands contradict each other. It knows exactly as much as TensorFlow's shape function for the op.

/// The shapes of an op's results.
macro_rules! out {
    ($($shape:expr),*) => { Some(smallvec::smallvec![$($shape),*]) };
}

/// A shape of known rank.
macro_rules! shape {
    ($($size:expr),*) => { Shape::of([$($size),*]) };
}

mod array;
mod convolution;
mod elementwise;
mod image;
mod indexing;
mod linalg;
mod lists;
mod nn;
mod node;
mod random;
mod reduction;
mod shape;
mod sparse;
mod state;
mod strings;
mod tpu;
mod xla;

use std::sync::LazyLock;

use smallvec::SmallVec;

use self::node::Node;
use self::shape::Shape;
use super::driver::Inference;
use super::types::meet_parts;
use crate::fold::MAX_RANK;
use crate::prelude::*;

const MAX_HELD_DEPTH: usize = 32;

type Outputs = Option<SmallVec<[Shape; 2]>>;
type Rule = fn(&Node) -> Outputs;
/// Each rule with the ops that it is for, separated by white space and without `tf.`.
type Family = &'static [(&'static str, Rule)];

const FAMILIES: [Family; 15] = [
    array::RULES,
    convolution::RULES,
    elementwise::RULES,
    image::RULES,
    indexing::RULES,
    linalg::RULES,
    lists::RULES,
    nn::RULES,
    random::RULES,
    reduction::RULES,
    sparse::RULES,
    state::RULES,
    strings::RULES,
    tpu::RULES,
    xla::RULES,
];

/// What every family needs.
mod prelude {
    pub(super) use super::node::Node;
    pub(super) use super::shape::{Shape, UNKNOWN, add, div, merge, mul, sub};
    pub(super) use super::{Family, Outputs};
}

fn all_rules() -> impl Iterator<Item = (&'static str, Rule)> {
    FAMILIES
        .into_iter()
        .flatten()
        .flat_map(|&(names, rule)| names.split_ascii_whitespace().map(move |name| (name, rule)))
}

#[derive(Default)]
pub struct Rules {
    /// An op's rule is found by the text of its name once, and by its id after that.
    by_id: HashMap<OpName, Option<Rule>>,
    /// The refined result type for each [`signature`] met so far.
    answers: HashMap<Signature, Type>,
}

/// An op's name, the types of its first and last operand, and the type of its result.
type Signature = (OpName, [Type; 3]);

/// All that the rule reads, for the reads and arithmetic that make up most of a training step.
fn signature(ir: &Ir, op: OpId) -> Option<Signature> {
    let operands = match (ir.name(op), ir.operands(op)) {
        (tf::ReadVariableOp, &[handle]) => [ir.ty(handle); 2],
        (name, &[a, b]) if name.has(Trait::ResultsBroadcastableShape) => {
            Some([ir.ty(a), ir.ty(b)]).filter(|types| types.iter().all(|&ty| ir.shape(ty).is_some()))?
        }
        _ => return None,
    };
    Some((ir.name(op), [operands[0], operands[1], ir.ty(ir.result(op, 0))]))
}

impl Rules {
    fn get(&mut self, ir: &Ir, name: OpName) -> Option<Rule> {
        static BY_NAME: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| all_rules().collect());
        *self.by_id.entry(name).or_insert_with(|| BY_NAME.get(ir.op_name_text(name).strip_prefix("tf.")?).copied())
    }
}

impl Inference<'_> {
    pub fn apply_rule(&mut self, op: OpId) -> bool {
        let signature = signature(self.ir, op);
        if let Some(&ty) = signature.and_then(|signature| self.rules.answers.get(&signature)) {
            return self.retype(self.ir.result(op, 0), ty);
        }
        let Some(rule) = self.rules.get(self.ir, self.ir.name(op)) else { return false };
        let Some(outputs) = rule(&Node { ir: self.ir, op, constants: &self.constants }) else { return false };
        let likely: SmallVec<[Type; 2]> = self.ir.operands(op).iter().take(2).map(|&value| self.ir.ty(value)).collect();
        let mut changed = false;
        for (index, output) in outputs.iter().enumerate().take(self.ir.results(op).len()) {
            if output.is_valid() && is_within_limits(self.ir, output) {
                let result = self.ir.result(op, index);
                let ty = meet_parts(self.ir, self.ir.ty(result), output.dims(), output.held().as_slice(), &likely);
                self.rules.answers.extend(signature.map(|signature| (signature, ty)));
                changed |= self.retype(result, ty);
            }
        }
        changed
    }
}

/// A chain of ops can double the rank at each step, or wrap a variant in a variant without end.
fn is_within_limits(ir: &Ir, output: &Shape) -> bool {
    let mut contents = std::iter::successors(output.held(), |&ty| ir.subtypes(ty).first().copied());
    output.dims().is_none_or(|dims| dims.len() <= MAX_RANK) && contents.nth(MAX_HELD_DEPTH).is_none()
}

#[cfg(test)]
mod tests;
