//! Attributes: what they hold, and how to make and read them.

use bytes::Bytes;

use super::{Attrs, Context, Dense, Ident, Location, Scalar, Signedness, Type, TypeData};
use crate::id;

id! {
    /// An interned attribute value.
    Attr
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum AttrData {
    Unit,
    /// The value as its type reads it: sign-extended unless the type is unsigned or `i1`.
    Int {
        value: i128,
        ty: Type,
    },
    Float {
        bits: u128,
        ty: Type,
    },
    /// Any bytes, since protobufs travel in strings.
    String {
        bytes: Bytes,
        ty: Option<Type>,
    },
    Type(Type),
    Array(Box<[Attr]>),
    Dict(Attrs),
    Symbol {
        root: Ident,
        nested: Box<[Ident]>,
    },
    Dense {
        ty: Type,
        data: Dense,
    },
    /// `array<i32: 1, 2>`, as little-endian elements.
    DenseArray {
        element: Type,
        bytes: Box<[u8]>,
    },
    DenseResource {
        ty: Type,
        key: Ident,
    },
    Sparse {
        ty: Type,
        indices: Attr,
        values: Attr,
    },
    /// `#tf_type.shape`; `None` when unranked.
    Shape(Option<Box<[i64]>>),
    /// `#tf_type.func`: a symbol (or an empty string) and a dictionary.
    Func {
        symbol: Attr,
        attrs: Attr,
    },
    Location(Location),
    Distinct {
        id: u64,
        value: Attr,
    },
    /// An affine map, integer set or strided layout, as its canonical text.
    Layout(Box<str>),
    Opaque {
        text: Opaque,
        ty: Option<Type>,
    },
}

/// A type or attribute of a dialect that we carry without understanding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Opaque {
    pub dialect: Ident,
    /// What follows `dialect.`, or stands inside `dialect<...>`.
    pub body: Bytes,
}

impl Attr {
    pub const UNIT: Attr = Attr::new(0);
    pub const FALSE: Attr = Attr::new(1);
    pub const TRUE: Attr = Attr::new(2);
    pub const EMPTY_STRING: Attr = Attr::new(3);
    pub(crate) const UNKNOWN_LOCATION: Attr = Attr::new(4);

    pub(super) fn constants() -> impl IntoIterator<Item = (Attr, AttrData)> {
        [
            (Attr::UNIT, AttrData::Unit),
            (Attr::FALSE, AttrData::Int { value: 0, ty: Type::I1 }),
            (Attr::TRUE, AttrData::Int { value: 1, ty: Type::I1 }),
            (Attr::EMPTY_STRING, AttrData::String { bytes: Bytes::new(), ty: None }),
            (Attr::UNKNOWN_LOCATION, AttrData::Location(Location::Unknown)),
        ]
    }

    pub const fn bool(value: bool) -> Attr {
        if value { Attr::TRUE } else { Attr::FALSE }
    }
}

impl Context {
    /// An integer of type `ty`, wrapped to its width.
    pub fn int(&self, value: i64, ty: Type) -> Attr {
        let value = self.scalar(ty).map_or(value.into(), |scalar| scalar.int_value(i128::from(value) as u128));
        self.intern_attr(AttrData::Int { value, ty })
    }

    /// The nearest float of type `ty`.
    pub fn float(&self, value: f64, ty: Type) -> Attr {
        let bits = self.scalar(ty).map_or(value.to_bits().into(), |scalar| scalar.bits_of_float(value));
        self.intern_attr(AttrData::Float { bits, ty })
    }

    pub fn string(&self, text: impl AsRef<[u8]>) -> Attr {
        self.intern_attr(AttrData::String { bytes: Bytes::copy_from_slice(text.as_ref()), ty: None })
    }

    pub fn type_attr(&self, ty: Type) -> Attr {
        self.intern_attr(AttrData::Type(ty))
    }

    pub fn array(&self, items: impl IntoIterator<Item = Attr>) -> Attr {
        self.intern_attr(AttrData::Array(items.into_iter().collect()))
    }

    /// `[1, 2]`, with elements of type `ty`.
    pub fn int_array(&self, values: impl IntoIterator<Item = i64>, ty: Type) -> Attr {
        self.array(values.into_iter().map(|value| self.int(value, ty)))
    }

    /// `array<i32: 1, 2>`, as `operandSegmentSizes` is written.
    pub fn segment_sizes(&self, sizes: &[usize]) -> Attr {
        let bytes = sizes.iter().flat_map(|&size| (size as i32).to_le_bytes()).collect();
        self.intern_attr(AttrData::DenseArray { element: Type::I32, bytes })
    }

    pub fn dict(&self, entries: Attrs) -> Attr {
        self.intern_attr(AttrData::Dict(entries))
    }

    /// `@name`.
    pub fn symbol(&self, name: Ident) -> Attr {
        self.intern_attr(AttrData::Symbol { root: name, nested: Box::new([]) })
    }

    /// `#tf_type.shape<...>`.
    pub fn shape_attr(&self, shape: Option<&[i64]>) -> Attr {
        self.intern_attr(AttrData::Shape(shape.map(Box::from)))
    }

    pub fn as_int(&self, attr: Attr) -> Option<i64> {
        match self.attr_data(attr) {
            AttrData::Int { value, .. } => i64::try_from(*value).ok(),
            _ => None,
        }
    }

    pub fn as_bool(&self, attr: Attr) -> Option<bool> {
        (attr == Attr::TRUE || attr == Attr::FALSE).then_some(attr == Attr::TRUE)
    }

    pub fn as_float(&self, attr: Attr) -> Option<f64> {
        match self.attr_data(attr) {
            AttrData::Float { bits, ty } => Some(self.scalar(*ty)?.float_value(*bits)),
            _ => None,
        }
    }

    pub fn as_bytes(&self, attr: Attr) -> Option<&[u8]> {
        match self.attr_data(attr) {
            AttrData::String { bytes, .. } => Some(bytes),
            _ => None,
        }
    }

    /// `None` also for a string that is not UTF-8.
    pub fn as_str(&self, attr: Attr) -> Option<&str> {
        std::str::from_utf8(self.as_bytes(attr)?).ok()
    }

    pub fn as_type(&self, attr: Attr) -> Option<Type> {
        match self.attr_data(attr) {
            AttrData::Type(ty) => Some(*ty),
            _ => None,
        }
    }

    pub fn as_array(&self, attr: Attr) -> Option<&[Attr]> {
        match self.attr_data(attr) {
            AttrData::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_dict(&self, attr: Attr) -> Option<&Attrs> {
        match self.attr_data(attr) {
            AttrData::Dict(entries) => Some(entries),
            _ => None,
        }
    }

    /// The name in `@name`, `@name::@nested` or `#tf_type.func<@name, ...>`.
    pub fn as_symbol(&self, attr: Attr) -> Option<Ident> {
        match self.attr_data(attr) {
            AttrData::Symbol { root, .. } => Some(*root),
            AttrData::Func { symbol, .. } => self.as_symbol(*symbol),
            _ => None,
        }
    }

    /// The type that an attribute carries, as the value of a constant does.
    pub fn attr_type(&self, attr: Attr) -> Option<Type> {
        match self.attr_data(attr) {
            AttrData::Int { ty, .. }
            | AttrData::Float { ty, .. }
            | AttrData::Dense { ty, .. }
            | AttrData::DenseResource { ty, .. }
            | AttrData::Sparse { ty, .. } => Some(*ty),
            AttrData::String { ty, .. } | AttrData::Opaque { ty, .. } => *ty,
            _ => None,
        }
    }

    /// How values of an integer, index or float type are stored.
    pub(crate) fn scalar(&self, ty: Type) -> Option<Scalar> {
        match *self.type_data(ty) {
            TypeData::Int { width, sign } => {
                let unsigned = sign == Signedness::Unsigned || ty == Type::I1;
                (1..=128).contains(&width).then_some(Scalar::Int { width, unsigned })
            }
            TypeData::Index => Some(Scalar::Int { width: 64, unsigned: false }),
            TypeData::Float(kind) => Some(Scalar::Float(kind)),
            _ => None,
        }
    }
}
