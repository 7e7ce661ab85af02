//! Combining what two types know about one value.

use gantry_ir::{Context, DYNAMIC, Type, TypeData};
use smallvec::SmallVec;

/// `ty` with its unknown parts taken from `other`. Where the two disagree, `ty` wins.
pub fn meet(cx: &Context, ty: Type, other: Type) -> Type {
    match cx.type_data(other) {
        TypeData::Tensor { shape, .. } if ty != other => {
            meet_parts(cx, ty, shape.as_deref(), cx.subtypes(other), &[other])
        }
        _ => ty,
    }
}

/// As [`meet`], with the other type in parts. Interning is skipped if the result is one of the `likely` types.
pub fn meet_parts(cx: &Context, ty: Type, other_shape: Option<&[i64]>, other_held: &[Type], likely: &[Type]) -> Type {
    let TypeData::Tensor { shape, element, encoding } = cx.type_data(ty) else { return ty };
    let merged: SmallVec<[i64; 6]>;
    let new_shape = match (shape.as_deref(), other_shape) {
        (Some(own), Some(other)) if own.len() != other.len() => return ty,
        (Some(own), Some(other)) => {
            merged = own.iter().zip(other).map(|(&own, &other)| if own == DYNAMIC { other } else { own }).collect();
            Some(&merged[..])
        }
        (own, other) => own.or(other),
    };
    let new_element = match (other_held, cx.subtypes(*element)) {
        ([_], own) if own == other_held => *element,
        ([_], []) => cx.with_subtypes(*element, other_held),
        (&[other], &[own]) => cx.with_subtypes(*element, &[meet(cx, own, other)]),
        _ => *element,
    };
    let is_result = |candidate: &Type| {
        matches!(cx.type_data(*candidate), TypeData::Tensor { shape, element, encoding: other }
            if *element == new_element && shape.as_deref() == new_shape && other == encoding)
    };
    std::iter::once(ty).chain(likely.iter().copied()).find(is_result).unwrap_or_else(|| {
        cx.intern_type(TypeData::Tensor { shape: new_shape.map(Box::from), element: new_element, encoding: *encoding })
    })
}

/// All that is known of a value that has both types, or `None` if no value could.
pub fn intersect(cx: &Context, a: Type, b: Type) -> Option<Type> {
    if a == b {
        return Some(a);
    }
    match (cx.type_data(a), cx.type_data(b)) {
        (TypeData::Tensor { .. }, TypeData::Tensor { .. }) if cx.shapes_compatible(a, b) => {
            let element = intersect(cx, cx.element(a), cx.element(b))?;
            Some(meet_parts(cx, cx.tensor_of(cx.shape(a), element), cx.shape(b), &[], &[]))
        }
        // A variant may be given any contents, so the second type adds nothing.
        (TypeData::Variant(_), TypeData::Variant(_)) => Some(a),
        (TypeData::Resource(held), TypeData::Resource(_)) if held.is_empty() => Some(b),
        (TypeData::Resource(_), TypeData::Resource(held)) if held.is_empty() => Some(a),
        (TypeData::Resource(left), TypeData::Resource(right)) if left.len() == right.len() => {
            let held: Option<Vec<Type>> = left.iter().zip(right).map(|(&a, &b)| intersect(cx, a, b)).collect();
            Some(cx.with_subtypes(a, &held?))
        }
        _ => None,
    }
}

/// The element of `ty`, unless it is a handle with unknown contents and the element of `source` knows them.
pub fn element_with_contents(cx: &Context, ty: Type, source: Type) -> Type {
    let knows_more = cx.subtypes(ty).is_empty() && !cx.subtypes(source).is_empty();
    cx.element(if knows_more { source } else { ty })
}
