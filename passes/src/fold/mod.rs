//! The constant evaluator behind `canonicalize` and shape inference. It folds only where the result is exact.

mod arithmetic;
mod axes;
mod identities;
mod indexing;
mod layout;
mod reduce;
pub mod strided;
mod tensor;

use smallvec::{SmallVec, smallvec};

use self::tensor::{Cell, Tensor};
pub use self::tensor::{MAX_RANK, bit_width, broadcast_shapes, position};
use crate::prelude::*;

/// A result of up to this many bits is always worth folding; a larger one only if its operands are half its size.
const SMALL_RESULT_BITS: usize = 1 << 16;
/// TensorFlow folds nothing larger, splat or not, and the shapes that it infers follow from that.
const MAX_OPERAND_BITS: usize = 1 << 30;

/// What a result can be replaced with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folded {
    /// Its type is static, and so may say more than the result's.
    Constant(Attr),
    /// A value of the result's type that is defined before the op.
    Value(ValueId),
}

/// The constant behind a value, where the caller knows one.
pub type Known<'a> = &'a dyn Fn(ValueId) -> Option<Attr>;

/// What each of the op's results can be replaced with.
pub fn fold(ir: &Ir, op: OpId, known: Known) -> Option<SmallVec<[Folded; 2]>> {
    let (name, first) = (ir.name(op), ir.ty(*ir.results(op).first()?));
    if let Some(folded) = fold_partly_known(ir, op, known) {
        return Some(smallvec![folded]);
    }
    if !name.has(Trait::Pure) || name.has(Trait::NoConstantFold) {
        return None;
    }
    if ir.shape(first).is_some_and(|shape| shape.contains(&0))
        && let Some(empty) = empty_results(ir, op)
    {
        return Some(empty);
    }
    evaluate(ir, op, kernel(name)?, known)
}

/// The part of [`fold`] that TensorFlow also tries when some operands are unknown.
pub fn fold_partly_known(ir: &Ir, op: OpId, known: Known) -> Option<Folded> {
    identities::apply(identities::rule(ir.name(op))?, ir, op, known)
}

/// Whether the operands of such an op can matter to [`fold`].
pub fn has_rule(name: OpName) -> bool {
    identities::rule(name).is_some() || (kernel(name).is_some() && !name.has(Trait::NoConstantFold))
}

/// An op with its operands' values.
struct Call<'a> {
    ir: &'a Ir,
    op: OpId,
    inputs: Vec<Tensor>,
    /// The element type of the first result.
    element: Type,
}

impl Call<'_> {
    fn inputs<const N: usize>(&self) -> Option<&[Tensor; N]> {
        self.inputs.as_slice().try_into().ok()
    }

    fn name(&self) -> OpName {
        self.ir.name(self.op)
    }

    fn int_attr(&self, name: &str, default: i64) -> i64 {
        self.ir.int_attr(self.op, name).unwrap_or(default)
    }
}

/// Computes an op's results. `None` where it would fail at run time, or the answer would not be exact.
#[derive(Clone, Copy)]
enum Kernel {
    One(fn(&Call) -> Option<Tensor>),
    Many(fn(&Call) -> Option<Vec<Tensor>>),
}

fn kernel(name: OpName) -> Option<Kernel> {
    arithmetic::kernel(name)
        .or_else(|| layout::kernel(name))
        .or_else(|| reduce::kernel(name))
        .or_else(|| indexing::kernel(name))
        .or_else(|| axes::kernel(name))
}

fn evaluate(ir: &Ir, op: OpId, kernel: Kernel, known: Known) -> Option<SmallVec<[Folded; 2]>> {
    let constants: SmallVec<[Attr; 4]> = ir.operands(op).iter().map(|&value| known(value)).collect::<Option<_>>()?;
    // A range is always folded, since it so often lists the axes or indices that another op needs.
    if ir.name(op) != tf::Range && !worth_folding(ir, op) {
        return None;
    }
    let inputs = constants.iter().map(|&constant| Tensor::read(ir, constant)).collect::<Option<_>>()?;
    let call = Call { ir, op, inputs, element: ir.element(ir.ty(ir.result(op, 0))) };
    let outputs = match kernel {
        Kernel::One(run) => vec![run(&call)?],
        Kernel::Many(run) => run(&call)?,
    };
    if outputs.len() != ir.results(op).len() {
        return None;
    }
    let stored = |(output, &result): (&Tensor, _)| constant_for(ir, result, output.write(ir)?);
    outputs.iter().zip(ir.results(op)).map(stored).collect()
}

/// `None` if the op is so ill-typed that `constant` cannot stand for `result`.
fn constant_for(ir: &Ir, result: ValueId, constant: Attr) -> Option<Folded> {
    let (declared, found) = (ir.ty(result), ir.attr_type(constant)?);
    (ir.cast_compatible(declared, found) && !ir.is_ref(declared)).then_some(Folded::Constant(constant))
}

fn worth_folding(ir: &Ir, op: OpId) -> bool {
    let bits = |values: &[ValueId]| {
        let of_type = |ty| Some(ir.element_count(ty)?.saturating_mul(tensor::bit_width(ir, ir.element(ty))? as usize));
        values.iter().filter_map(|&value| of_type(ir.ty(value))).fold(0, usize::saturating_add)
    };
    let (operands, results) = (bits(ir.operands(op)), bits(ir.results(op)));
    operands <= MAX_OPERAND_BITS && (results <= SMALL_RESULT_BITS || results / 2 <= operands)
}

/// An op whose results have no elements computes nothing, whatever its operands are.
fn empty_results(ir: &Ir, op: OpId) -> Option<SmallVec<[Folded; 2]>> {
    if ir.dialect(op) != Dialect::Tf || ir.has_trait(op, Trait::Call) || !ir.regions(op).is_empty() {
        return None;
    }
    let empty = |ty| {
        tensor::bit_width(ir, ir.element(ty)).filter(|_| ir.element_count(ty) == Some(0))?;
        ir.dense_raw(ty, Vec::new()).map(Folded::Constant)
    };
    ir.results(op).iter().map(|&result| empty(ir.ty(result))).collect()
}
