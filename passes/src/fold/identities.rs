//! Folds that need only types, or only some of the operands: `Shape` of a static tensor, `x * 1`.

use gantry_ir::{AttrData, DYNAMIC};

use super::strided::Slicing;
use super::{Cell, Folded, Known, Tensor, broadcast_shapes, constant_for};
use crate::prelude::*;
use crate::support::build::{constant_ints, defined_by};

/// An op with one result.
pub(super) struct Site<'a> {
    ir: &'a Ir,
    op: OpId,
    operands: &'a [ValueId],
    /// The result's type.
    ty: Type,
    known: Known<'a>,
}

type Rule = fn(&Site) -> Option<Folded>;

pub(super) fn rule(name: OpName) -> Option<Rule> {
    Some(match name {
        tf::Const => |site| site.ir.attr(site.op, "value").map(Folded::Constant),
        tf::AddV2 => |site| neutral(site, 0, 0.0).or_else(|| neutral(site, 1, 0.0)),
        tf::Mul => |site| neutral(site, 0, 1.0).or_else(|| neutral(site, 1, 1.0)),
        tf::Sub => |site| neutral(site, 0, 0.0),
        tf::Div | tf::RealDiv => |site| neutral(site, 0, 1.0),
        tf::AddN => add_n,
        tf::BroadcastTo => broadcast_to,
        tf::Cast => |site| site.forward(0),
        tf::Empty => |site| site.known(0).and(site.filled(0)),
        tf::EnsureShape => ensure_shape,
        tf::Fill => fill,
        tf::LeakyRelu => |site| {
            site.forward(0)
                .filter(|_| site.ir.attr(site.op, "alpha").and_then(|alpha| site.ir.as_float(alpha)) == Some(1.0))
        },
        tf::LogicalAnd => {
            |site| (0..2).find(|&side| site.is(side, 0.0) && site.forward(side).is_some()).and(site.filled(0))
        }
        tf::Pack => repacked_shape,
        tf::Pow => pow,
        tf::Rank => |site| site.ints(&[], &[site.shape(0)?.len() as i64]),
        tf::Reshape => |site| site.ir.static_shape(site.ty).and(site.forward(0)),
        tf::Shape => |site| site.shape_of(site.operand_type(0)?),
        tf::Size => |site| site.ints(&[], &[site.ir.element_count(site.operand_type(0)?)?.try_into().ok()?]),
        tf::StridedSlice => static_dimensions,
        tf::Sum => |site| site.shape(0).filter(|_| !site.ir.flag(site.op, "keep_dims")).and(site.forward(0)),
        tf::TensorListElementShape | tf::VariableShape => {
            |site| site.shape_of(*site.ir.subtypes(site.operand_type(0)?).first()?)
        }
        tf::Tile => |site| site.forward(0).filter(|_| site.is(1, 1.0)),
        tf::Transpose => transpose,
        // The reciprocal of a reciprocal is rounded twice.
        tf::Reciprocal => return None,
        _ if name.has(Trait::Idempotent) => |site| site.producer(0, site.ir.name(site.op)).and(site.forward(0)),
        _ if name.has(Trait::Involution) => {
            |site| site.same_type(site.ir.operand(site.producer(0, site.ir.name(site.op))?, 0))
        }
        _ => return None,
    })
}

pub(super) fn apply(rule: Rule, ir: &Ir, op: OpId, known: Known) -> Option<Folded> {
    let &[result] = ir.results(op) else { return None };
    match rule(&Site { ir, op, operands: ir.operands(op), ty: ir.ty(result), known })? {
        Folded::Constant(constant) => constant_for(ir, result, constant),
        // In a graph's cycle, an op can be its own operand.
        Folded::Value(value) => (value != result).then_some(Folded::Value(value)),
    }
}

impl Site<'_> {
    fn operand_type(&self, index: usize) -> Option<Type> {
        Some(self.ir.ty(*self.operands.get(index)?))
    }

    fn shape(&self, index: usize) -> Option<&[i64]> {
        self.ir.shape(self.operand_type(index)?)
    }

    fn known(&self, index: usize) -> Option<Attr> {
        (self.known)(*self.operands.get(index)?)
    }

    fn known_ints(&self, value: ValueId) -> Option<Vec<i64>> {
        self.ir.as_ints((self.known)(value)?)
    }

    /// Whether every element of an operand is `number`. Negative zero is not zero.
    fn is(&self, index: usize, number: f64) -> bool {
        self.known(index).and_then(|constant| self.ir.splat_value(constant)).map(f64::to_bits) == Some(number.to_bits())
    }

    fn producer(&self, index: usize, name: OpName) -> Option<OpId> {
        defined_by(self.ir, *self.operands.get(index)?, name)
    }

    fn same_type(&self, value: ValueId) -> Option<Folded> {
        (self.ir.ty(value) == self.ty).then_some(Folded::Value(value))
    }

    fn forward(&self, index: usize) -> Option<Folded> {
        self.same_type(*self.operands.get(index)?)
    }

    /// The result, if it is static, with `cell` in every place.
    fn splat(&self, cell: Cell) -> Option<Folded> {
        Tensor::splat(self.ir.static_shape(self.ty)?, self.ir.element(self.ty), cell)?
            .write(self.ir)
            .map(Folded::Constant)
    }

    fn filled(&self, number: i64) -> Option<Folded> {
        self.splat(Cell::number(self.ir, self.ir.element(self.ty), number)?)
    }

    fn ints(&self, shape: &[i64], values: &[i64]) -> Option<Folded> {
        let element = self.ir.element(self.ty);
        let fits =
            element == Type::I64 || (element == Type::I32 && values.iter().all(|&value| i32::try_from(value).is_ok()));
        fits.then(|| self.ir.dense_ints(self.ir.tensor(shape, element), values))?.map(Folded::Constant)
    }

    fn shape_of(&self, ty: Type) -> Option<Folded> {
        let shape = self.ir.static_shape(ty)?;
        self.ints(&[shape.len() as i64], shape)
    }
}

/// Operand `kept`, if the other is all `identity` and broadcasting it can neither fail nor add elements.
fn neutral(site: &Site, kept: usize, identity: f64) -> Option<Folded> {
    let forwarded = site.forward(kept).filter(|_| site.is(1 - kept, identity))?;
    let other = site.ir.static_shape(site.operand_type(1 - kept)?)?;
    let fits = |shape: &[i64]| broadcast_shapes(shape, other).as_deref() == Some(shape);
    (other.is_empty() || site.ir.static_shape(site.ty).is_some_and(fits)).then_some(forwarded)
}

fn add_n(site: &Site) -> Option<Folded> {
    if site.operands.len() == 1 {
        return site.forward(0);
    }
    site.ir.static_shape(site.ty)?;
    let mut nonzero = (0..site.operands.len()).filter(|&index| !site.is(index, 0.0));
    match (nonzero.next(), nonzero.next()) {
        (None, _) => site.filled(0),
        (Some(only), None) => site.forward(only),
        _ => None,
    }
}

fn broadcast_to(site: &Site) -> Option<Folded> {
    site.ir.static_shape(site.ty)?;
    site.forward(0).or_else(|| site.splat(Cell::Int(Tensor::read(site.ir, site.known(0)?)?.uniform()?.int()?)))
}

fn ensure_shape(site: &Site) -> Option<Folded> {
    let AttrData::Shape(Some(wanted)) = site.ir.attr_data(site.ir.attr(site.op, "shape")?) else { return None };
    let shape = site.shape(0).filter(|shape| shape.len() == wanted.len())?;
    site.forward(0).filter(|_| shape.iter().zip(wanted).all(|(size, wanted)| size == wanted || *wanted == DYNAMIC))
}

/// A splat costs nothing to store, so this has no limit on size.
fn fill(site: &Site) -> Option<Folded> {
    let value = Tensor::read(site.ir, site.known(1)?).filter(|value| value.element != Type::STRING)?;
    let shape = site.ir.static_shape(site.ty).map(Vec::from).or_else(|| site.known_ints(site.operands[0]))?;
    Tensor::splat(&shape, value.element, value.scalar()?)?.write(site.ir).map(Folded::Constant)
}

fn pow(site: &Site) -> Option<Folded> {
    super::tensor::float_kind(site.ir, site.ir.element(site.ty))?;
    if site.is(1, 0.0) { site.filled(1) } else { neutral(site, 0, 1.0) }
}

fn transpose(site: &Site) -> Option<Folded> {
    let order = site.known_ints(*site.operands.get(1)?)?;
    if order.iter().copied().eq(0..order.len() as i64) {
        return site.forward(0);
    }
    // A pair that straddles a launch or cluster chooses the layout in which data reaches the device.
    let inner =
        site.producer(0, tf::Transpose).filter(|&inner| site.ir.block_of(inner) == site.ir.block_of(site.op))?;
    let cancels = super::axes::inverse(&order)?[..] == site.known_ints(site.ir.operand(inner, 1))?;
    site.same_type(site.ir.operand(inner, 0)).filter(|_| cancels)
}

/// The shape of a ranked tensor, if `slice` is a strided slice of it, and which dimensions it takes.
fn sliced_shape<'a>(site: &Site<'a>, slice: OpId) -> Option<(&'a [i64], Slicing)> {
    let (ir, &[shape, begin, end, strides]) = (site.ir, site.ir.operands(slice)) else { return None };
    let shape = ir.shape(ir.ty(ir.operand(defined_by(ir, shape, tf::Shape)?, 0)))?;
    // Shape inference matches TensorFlow's only if bounds that are merely computed from constants do not count.
    let literal = |value| constant_ints(ir, value);
    let (begin, end, strides) = (literal(begin)?, literal(end)?, literal(strides)?);
    let slicing = Slicing::of(ir, slice, &[shape.len() as i64], &begin, &end, &strides)?;
    (begin.len() == 1 && ir.int_attr(slice, "new_axis_mask").unwrap_or(0) == 0).then_some((shape, slicing))
}

fn static_dimensions(site: &Site) -> Option<Folded> {
    let (shape, Slicing { runs, shape: result }) = sliced_shape(site, site.op)?;
    let taken: Vec<i64> =
        (0..runs[0].count).map(|step| shape[(runs[0].start + step * runs[0].stride) as usize]).collect();
    if taken.contains(&DYNAMIC) { None } else { site.ints(&result, &taken) }
}

/// `[shape[0], 28, 28]`, where only the batch size is dynamic, is `shape` itself.
fn repacked_shape(site: &Site) -> Option<Folded> {
    let slice = site.producer(0, tf::StridedSlice)?;
    let (shape, slicing) = sliced_shape(site, slice).filter(|(shape, _)| shape.len() == site.operands.len())?;
    let batch = slicing.shape.is_empty() && slicing.runs[0].start == 0 && shape.len() > 1 && shape[0] == DYNAMIC;
    let same =
        |(&value, &size): (&ValueId, &i64)| size != DYNAMIC && site.known_ints(value).as_deref() == Some(&[size]);
    site.same_type(site.ir.operand(slice, 0)).filter(|_| batch && site.operands.iter().zip(shape).skip(1).all(same))
}
