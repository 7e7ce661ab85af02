//! Making and recognising the small ops that many passes need.

use crate::prelude::*;

/// A `tf.Const` of `value`, which carries its type.
pub fn constant(ir: &mut Ir, at: Point, loc: Loc, value: Attr) -> ValueId {
    let ty = ir.attr_type(value).expect("a constant has a type");
    ir.create_value(at, NewOp::new(tf::Const, loc).results(&[ty]).attr("value", value))
}

/// A `tf.Const` of the integer type `element`. `values` fill `shape`, or are one value to repeat.
pub fn int_constant(ir: &mut Ir, at: Point, loc: Loc, shape: &[i64], element: Type, values: &[i64]) -> ValueId {
    let value = ir.dense_ints(ir.tensor(shape, element), values).expect("the values fit the type");
    constant(ir, at, loc, value)
}

/// A `tf.Const` of `shape` whose elements are all `text`.
pub fn string_constant(ir: &mut Ir, at: Point, loc: Loc, shape: &[i64], text: &str) -> ValueId {
    let value = ir.dense_strings(ir.tensor(shape, Type::STRING), vec![text.as_bytes().into()]);
    constant(ir, at, loc, value.expect("one string fits any shape"))
}

/// The attribute behind the result of a `tf.Const` or `arith.constant`.
pub fn constant_value(ir: &Ir, value: ValueId) -> Option<Attr> {
    ir.attr(ir.defining_op(value).filter(|&op| ir.has_trait(op, Trait::ConstantLike))?, "value")
}

/// The integers in the result of a `tf.Const` or `arith.constant`.
pub fn constant_ints(ir: &Ir, value: ValueId) -> Option<Vec<i64>> {
    ir.as_ints(constant_value(ir, value)?)
}

/// The op that defines `value`, if it is called `name`.
pub fn defined_by(ir: &Ir, value: ValueId, name: OpName) -> Option<OpId> {
    ir.defining_op(value).filter(|&op| ir.name(op) == name)
}

/// Whether `op` could use `value`.
pub fn is_defined_before(ir: &Ir, value: ValueId, op: OpId) -> bool {
    let Some(ancestor) = ir.ancestor_in(ir.defining_block(value), op) else { return false };
    ir.defining_op(value).is_none_or(|definition| ir.is_before(definition, ancestor))
}

/// `value` as `ty`, through a `tf.Cast` if its type is another.
pub fn cast(ir: &mut Ir, at: Point, loc: Loc, value: ValueId, ty: Type) -> ValueId {
    if ir.ty(value) == ty {
        return value;
    }
    ir.create_value(at, new_cast(loc, value, ty))
}

pub fn new_cast(loc: Loc, value: ValueId, ty: Type) -> NewOp<'static> {
    NewOp::new(tf::Cast, loc).operands(&[value]).results(&[ty]).attr("Truncate", Attr::FALSE)
}

/// A `tf.IfRegion` with the condition and branch names of `model`, no results, and two empty blocks.
pub fn empty_if_like(ir: &mut Ir, at: Point, model: OpId, stateless: bool) -> OpId {
    let mut attrs = ir.attrs(model).clone();
    attrs.retain(|entry| matches!(ir.text(entry.name), "_then_func_name" | "_else_func_name"));
    let new = NewOp::new(tf::IfRegion, ir.loc(model)).operands(ir.operands(model)).attrs(attrs).regions(2);
    ir.create(at, new.attr("is_stateless", Attr::bool(stateless)))
}

/// A `func.call` of `function`.
pub fn call(ir: &mut Ir, at: Point, loc: Loc, function: OpId, args: &[ValueId]) -> OpId {
    let call = NewOp::new(func::Call, loc).operands(args).results(ir.signature(function).1);
    ir.create(at, call.attr("callee", ir.reference_to(function)))
}
