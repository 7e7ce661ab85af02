//! An op as its rule sees it. An operand that is missing reads as one of which nothing is known.

use gantry_ir::{AttrData, TypeData};

use super::Outputs;
use super::shape::{Shape, UNKNOWN};
use crate::fold::bit_width;
use crate::prelude::*;
use crate::shapes::constants::Constants;
use crate::shapes::types::meet;
use crate::support::build::constant_ints;

pub struct Node<'a> {
    pub ir: &'a Ir,
    pub op: OpId,
    pub constants: &'a Constants,
}

impl Node<'_> {
    pub fn operand_count(&self) -> usize {
        self.ir.operands(self.op).len()
    }

    pub fn result_count(&self) -> usize {
        self.ir.results(self.op).len()
    }

    fn operand(&self, index: usize) -> Option<ValueId> {
        self.ir.operands(self.op).get(index).copied()
    }

    pub fn input_element(&self, index: usize) -> Option<Type> {
        Some(self.ir.element(self.ir.ty(self.operand(index)?)))
    }

    pub fn result_type(&self, index: usize) -> Option<Type> {
        Some(self.ir.ty(*self.ir.results(self.op).get(index)?))
    }

    /// The size of one element of type `ty`.
    pub fn bytes(&self, ty: Type) -> Option<i64> {
        match *self.ir.type_data(self.ir.element(ty)) {
            TypeData::Complex(part) => Some(2 * self.bytes(part)?),
            _ => Some(bit_width(self.ir, self.ir.element(ty))?.div_ceil(8).into()),
        }
    }

    pub fn input(&self, index: usize) -> Shape {
        let Some(value) = self.operand(index) else { return Shape::UNRANKED };
        match self.ir.shape(self.ir.ty(value)) {
            None => self.stated_shape(value).unwrap_or_default(),
            dims => Shape::new(dims),
        }
    }

    /// The importer can leave the shape of a function's argument in an attribute.
    fn stated_shape(&self, value: ValueId) -> Option<Shape> {
        let Def::Argument(block, index) = self.ir.def(value) else { return None };
        let stated = self.ir.port_attr(self.ir.block_owner(block), Side::Args, index, "tf._output_shapes")?;
        let &[shape] = self.ir.as_array(stated)? else { return None };
        self.as_shape(shape)
    }

    pub fn inputs(&self) -> impl DoubleEndedIterator<Item = Shape> + ExactSizeIterator {
        (0..self.operand_count()).map(|index| self.input(index))
    }

    /// The one shape that the first `count` operands all have.
    pub fn merged(&self, count: usize) -> Option<Shape> {
        self.inputs().take(count).try_fold(Shape::UNRANKED, |merged, input| merged.merge(&input))
    }

    /// The one shape of the operands that are not scalars, which broadcast.
    pub fn merged_with_scalars(&self) -> Option<Shape> {
        let mut others = self.inputs().filter(|input| input.rank() != 0);
        others.next().map_or(Some(Shape::of([])), |first| others.try_fold(first, |merged, input| merged.merge(&input)))
    }

    /// The type that a resource or variant operand holds, if its rank is known.
    pub fn held(&self, index: usize) -> Option<Type> {
        let &[held] = self.ir.subtypes(self.ir.ty(self.operand(index)?)) else { return None };
        self.ir.shape(held).map(|_| held)
    }

    /// What the operands hold, given that all hold the same.
    pub fn held_by_all(&self) -> Option<Type> {
        (0..self.operand_count()).filter_map(|index| self.held(index)).reduce(|a, b| meet(self.ir, a, b))
    }

    pub fn held_shape(&self, index: usize) -> Shape {
        Shape::new(self.held(index).and_then(|held| self.ir.shape(held)))
    }

    /// An operand's shape, with what it holds.
    pub fn passed_on(&self, index: usize) -> Shape {
        self.input(index).holding(self.held(index))
    }

    pub fn constant(&self, index: usize) -> Option<Attr> {
        self.constants.get(self.operand(index)?)
    }

    pub fn ints(&self, index: usize) -> Option<Vec<i64>> {
        self.ir.as_ints(self.constant(index)?)
    }

    pub fn int(&self, index: usize) -> Option<i64> {
        self.ints(index).filter(|values| values.len() == 1).map(|values| values[0])
    }

    /// The integers of an operand that a constant op gives directly. Some XLA ops look no further.
    pub fn literal(&self, index: usize) -> Option<Vec<i64>> {
        constant_ints(self.ir, self.operand(index)?)
    }

    /// The size that a scalar operand gives.
    pub fn size(&self, index: usize) -> Option<i64> {
        self.int(index).map_or(Some(UNKNOWN), |size| (size >= 0).then_some(size))
    }

    /// The shape that a vector operand gives, as far as its elements can be traced. A scalar gives no rank.
    pub fn as_dims(&self, index: usize) -> Option<Shape> {
        let (vector, input) = (self.operand(index)?, self.input(index));
        if input.rank() == 0 {
            return Some(Shape::UNRANKED);
        }
        let dims = match self.ints(index) {
            Some(dims) => Shape::of(dims),
            None => Shape::of_rank(input.ranked(1)?.dim(0))
                .map_all(|at, _| Some(self.constants.element(self.ir, vector, at).unwrap_or(UNKNOWN)))?,
        };
        dims.is_valid().then_some(dims)
    }

    pub fn int_attr(&self, name: &str) -> Option<i64> {
        self.ir.int_attr(self.op, name)
    }

    pub fn ints_attr(&self, name: &str) -> Option<Vec<i64>> {
        self.ir.ints_attr(self.op, name)
    }

    pub fn bool_attr(&self, name: &str) -> Option<bool> {
        self.ir.bool_attr(self.op, name)
    }

    pub fn str_attr(&self, name: &str) -> Option<&str> {
        self.ir.str_attr(self.op, name)
    }

    pub fn proto_attr<T: prost::Message + Default>(&self, name: &str) -> Option<T> {
        T::decode(self.ir.bytes_attr(self.op, name)?).ok()
    }

    pub fn shape_attr(&self, name: &str) -> Option<Shape> {
        self.as_shape(self.ir.attr(self.op, name)?)
    }

    pub fn shapes_attr(&self, name: &str) -> Outputs {
        self.ir.array_attr(self.op, name)?.iter().map(|&shape| self.as_shape(shape)).collect()
    }

    fn as_shape(&self, attr: Attr) -> Option<Shape> {
        let AttrData::Shape(dims) = self.ir.attr_data(attr) else { return None };
        Some(Shape::new(dims.as_deref()))
    }

    /// Whether `data_format` puts the channels before the spatial axes. `None` for a vectorized format.
    pub fn channels_first(&self) -> Option<bool> {
        let format = self.str_attr("data_format").unwrap_or_default();
        (!format.contains("VECT")).then(|| format.starts_with("NC") || format == "CHANNELS_FIRST")
    }

    /// Gives every result the same shape.
    pub fn each(&self, shape: Shape) -> Outputs {
        Some(std::iter::repeat_n(shape, self.result_count()).collect())
    }

    /// Gives each result the shape of the operand `skipped` places further on.
    pub fn pairwise(&self, skipped: usize) -> Outputs {
        Some(self.inputs().skip(skipped).take(self.result_count()).collect())
    }
}
