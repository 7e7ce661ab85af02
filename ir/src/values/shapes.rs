//! Reading and comparing the shapes of types.

use super::{Context, DYNAMIC, Type, TypeData};

impl Context {
    /// `None` for an unranked type, or one that has no shape.
    pub fn shape(&self, ty: Type) -> Option<&[i64]> {
        match self.type_data(ty) {
            TypeData::Tensor { shape, .. } | TypeData::MemRef { shape, .. } => shape.as_deref(),
            TypeData::Vector { shape, .. } => Some(shape),
            _ => None,
        }
    }

    pub fn rank(&self, ty: Type) -> Option<usize> {
        self.shape(ty).map(<[i64]>::len)
    }

    /// Whether anything about a tensor is still unknown: its rank, a size, or what a handle holds.
    pub fn is_refinable(&self, ty: Type) -> bool {
        let TypeData::Tensor { shape, element, .. } = self.type_data(ty) else { return false };
        shape.as_ref().is_none_or(|shape| shape.contains(&DYNAMIC))
            || match self.type_data(*element) {
                TypeData::Resource(held) | TypeData::Variant(held) => {
                    held.is_empty() || held.iter().any(|&held| self.is_refinable(held))
                }
                _ => false,
            }
    }

    /// The shape, if every dimension is known.
    pub fn static_shape(&self, ty: Type) -> Option<&[i64]> {
        self.shape(ty).filter(|shape| !shape.contains(&DYNAMIC))
    }

    /// `None` unless the shape is static and its size fits.
    pub fn element_count(&self, ty: Type) -> Option<usize> {
        self.static_shape(ty)?.iter().try_fold(1usize, |count, &size| count.checked_mul(size as usize))
    }

    /// Whether one value could have both shapes.
    pub fn shapes_compatible(&self, a: Type, b: Type) -> bool {
        let (Some(a), Some(b)) = (self.shape(a), self.shape(b)) else { return true };
        a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| a == b || a == DYNAMIC || b == DYNAMIC)
    }

    /// Whether one value could have both types, given the unknown parts of their shapes and subtypes.
    pub fn cast_compatible(&self, a: Type, b: Type) -> bool {
        if a == b {
            return true;
        }
        let (a, b) = (self.drop_ref(a), self.drop_ref(b));
        let (held_a, held_b) = (self.subtypes(a), self.subtypes(b));
        // A variant may be given any contents, but a resource keeps its type.
        let subtypes_agree = self.is_variant(a)
            || held_a.is_empty()
            || held_b.is_empty()
            || (held_a.len() == held_b.len() && held_a.iter().zip(held_b).all(|(&a, &b)| self.cast_compatible(a, b)));
        self.is_tensor(a) == self.is_tensor(b)
            && self.with_subtypes(self.element(a), &[]) == self.with_subtypes(self.element(b), &[])
            && subtypes_agree
            && self.shapes_compatible(a, b)
    }
}
