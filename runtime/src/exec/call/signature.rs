//! A kernel's parameters and results, and the checks that a call's arguments fit them. Generated code checks no types
//! or shapes, so these checks are what makes a call safe.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use sparsec_dialects::{Dim, Encoding, Function, MAX_SIZE, Number, Reason, Scalar, SizeRule, TensorType, Value};

use super::stored::{StoredRule, StoredType};
use crate::{Error, Tensor};

/// Stands for a size that only running the kernel will tell.
pub const UNKNOWN_SIZE: u64 = u64::MAX;

/// A parameter or a result of a kernel.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
    pub is_static: bool,
    /// The names of all the signature's dimensions, for evaluating a size that is a formula.
    dimensions: Arc<[Arc<str>]>,
    /// For each axis whose size is a name, the index of that name in `dimensions`. It is 0 for any other axis.
    pub(super) dimension_indices: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "StoredSignature", try_from = "StoredSignature")]
pub struct KernelSignature {
    pub params: Vec<Parameter>,
    /// The declared results, and then the new value of each `inout` parameter.
    pub results: Vec<Parameter>,
    /// The indices of the `inout` parameters.
    pub updated: Vec<usize>,
    /// The indices of the `static` parameters.
    pub statics: Vec<usize>,
    /// The names of the dimensions, such as `M` and `N`. A `sizes` slice has one size for each, in this order.
    pub dimensions: Arc<[Arc<str>]>,
    pub size_rules: Vec<SizeRule>,
}

impl KernelSignature {
    pub fn of(function: &Function) -> KernelSignature {
        let declared = |values: &[Value]| {
            let ty = |value| function.ty(value).as_tensor().expect("a kernel takes and returns tensors").clone();
            values.iter().map(|&value| (function[value].name.clone().unwrap_or_default(), ty(value))).collect()
        };
        let tensors = [function.params(), function.results()].map(declared);
        let (updated, statics) = (function.attributes.inout_params.clone(), function.attributes.static_params.clone());
        let size_rules = function.attributes.size_rules.clone();
        KernelSignature { size_rules, ..KernelSignature::new(tensors, updated, statics, function.dimensions().into()) }
    }

    fn new(
        [params, results]: [Vec<(Arc<str>, Arc<TensorType>)>; 2],
        updated: Vec<usize>,
        statics: Vec<usize>,
        dimensions: Arc<[Arc<str>]>,
    ) -> KernelSignature {
        let dimension_index =
            |size: &Dim| dimensions.iter().position(|name| *size == Dim::Named(name.clone())).unwrap_or_default();
        let parameter = |(name, ty): (_, Arc<TensorType>)| {
            let dimension_indices = ty.shape.iter().map(dimension_index).collect();
            Parameter { name, ty, is_static: false, dimensions: dimensions.clone(), dimension_indices }
        };
        let [mut params, results] =
            [params, results].map(|declared| Vec::from_iter(declared.into_iter().map(parameter)));
        params.iter_mut().enumerate().for_each(|(index, param)| param.is_static = statics.contains(&index));
        KernelSignature { params, results, updated, statics, dimensions, size_rules: Vec::new() }
    }

    /// Whether a rule ties the dimension `name` to a size that the kernel computes, and so is not in the signature.
    pub fn depends_on_the_data(&self, name: &Arc<str>) -> bool {
        let is_computed = |name: &&Arc<str>| !self.dimensions.contains(name);
        let is_named = |size: &Dim| matches!(size, Dim::Named(other) if other == name);
        self.size_rules.iter().any(|rule| is_named(&rule.left) && rule.right.names().iter().any(is_computed))
    }

    /// Checks a size that the user gives for the dimension `name`. Returns the dimension's index with the size, as
    /// [`DimensionSizes::new`] takes them.
    pub fn check_explicit_size(&self, name: &str, size: u64) -> Result<(usize, u64), Error> {
        match self.dimensions.iter().position(|candidate| **candidate == *name) {
            Some(dimension) if size <= MAX_SIZE => Ok((dimension, size)),
            Some(_) => Err(Error::arguments(format!("the size {size} of {name} is more than the limit of 2^62"))
                .because(Reason::Limit)),
            None => Err(Error::arguments(format!(
                "the kernel has no dimension `{name}`; it has [{}]",
                self.dimensions.join(", ")
            ))),
        }
    }

    /// Evaluates `size`, given the `sizes` of the named dimensions from [`DimensionSizes::finish`].
    pub fn resolve(&self, size: &Dim, sizes: &[u64]) -> u64 {
        evaluate(size, &self.dimensions, sizes).unwrap_or_default() as u64
    }

    /// Selects from this signature's `sizes` those that `part` takes. `part` is the signature of a function that was
    /// split off from the kernel, such as a setup.
    pub fn sizes_for(&self, part: &KernelSignature, sizes: &[u64]) -> Vec<u64> {
        part.dimensions.iter().map(|name| sizes[self.dimension_index(name)]).collect()
    }

    pub(super) fn dimension_index(&self, dimension: &str) -> usize {
        self.dimensions.iter().position(|candidate| **candidate == *dimension).expect("no pass adds a dimension")
    }

    /// The index of the `inout` parameter whose new value is the result at index `result`. `None` for a declared
    /// result.
    pub fn updated_by(&self, result: usize) -> Option<usize> {
        (result + self.updated.len()).checked_sub(self.results.len()).map(|inout_index| self.updated[inout_index])
    }
}

/// The value of `size`, or `None` if its formula divides by zero, overflows or has an unknown size.
pub fn evaluate(size: &Dim, names: &[Arc<str>], sizes: &[u64]) -> Option<i64> {
    size.evaluate(&|name| {
        Some(sizes[names.iter().position(|candidate| **candidate == *name)?]).filter(|&size| size != UNKNOWN_SIZE)
    })
}

/// The end of a message, which gives the size of each name in the `formulas`: " where M = 3, N = 4".
pub(super) fn describe_sizes(formulas: &[&Dim], names: &[Arc<str>], sizes: &[u64]) -> String {
    let named = names.iter().zip(sizes).filter(|(name, _)| formulas.iter().any(|size| size.names().contains(name)));
    named.map(|(name, size)| format!(", {name} = {size}")).collect::<String>().replacen(',', " where", 1)
}

impl Parameter {
    /// The parameter's shape, given the `sizes` of the named dimensions from [`DimensionSizes::finish`].
    pub fn shape(&self, sizes: &[u64]) -> SmallVec<[usize; 4]> {
        let size = |(size, &dimension): (&Dim, &usize)| match size {
            Dim::Named(_) => sizes[dimension] as usize,
            _ => evaluate(size, &self.dimensions, sizes).unwrap_or_default() as usize,
        };
        self.ty.shape.iter().zip(&self.dimension_indices).map(size).collect()
    }

    /// Checks that every formula in the shape, and the size of every level, evaluates to a valid size.
    pub(in crate::exec) fn check_formulas(&self, sizes: &[u64]) -> Result<(), Error> {
        let is_unknown = |name| self.dimensions.iter().zip(sizes).any(|known| known == (name, &UNKNOWN_SIZE));
        if sizes.contains(&UNKNOWN_SIZE) && self.ty.shape.iter().flat_map(Dim::names).any(is_unknown) {
            return Ok(());
        }
        let encoding = &self.ty.encoding;
        let level_sizes =
            (0..if encoding.is_plain() { 0 } else { encoding.depth() }).map(|level| self.ty.level_size(level));
        let formulas = self.ty.shape.iter().filter(|size| matches!(size, Dim::Formula(_))).cloned();
        for size in formulas.chain(level_sizes) {
            let problem = match evaluate(&size, &self.dimensions, sizes) {
                Some(0..) => continue,
                Some(negative) => format!("is {negative}"),
                None => "divides by zero or passes 2^62".into(),
            };
            let values = describe_sizes(&[&size], &self.dimensions, sizes);
            return Err(Error::arguments(format!("the size {size} in `{}` {problem}{values}", self.name)));
        }
        Ok(())
    }

    /// Checks that `tensor` has the declared element type and format. [`DimensionSizes::bind`] checks its shape.
    pub fn check(&self, tensor: &Tensor) -> Result<(), Error> {
        self.check_type(tensor.element(), tensor.encoding(), tensor.shape())
    }

    /// Checks an argument's element type and format against the declaration. `shape` is only for the error message.
    pub fn check_type(&self, element: Scalar, supplied: &Encoding, shape: &[usize]) -> Result<(), Error> {
        let declared = &self.ty.encoding;
        let fits = |fixed: Option<_>, actual| fixed.is_none() || fixed == actual;
        let same_widths = fits(declared.position_width, supplied.position_width)
            && fits(declared.coordinate_width, supplied.coordinate_width);
        let same_levels = declared.levels() == supplied.levels() && declared.fill == supplied.fill;
        if element == self.ty.element && same_levels && same_widths {
            return Ok(());
        }
        self.check_rank(shape)?;
        let supplied = TensorType {
            element,
            shape: shape.iter().map(|&size| Dim::Fixed(size as u64)).collect(),
            encoding: if same_widths { supplied.without_widths() } else { supplied.clone() },
        };
        Err(Error::arguments(format!(
            "`{}` is declared as `{}`, but the argument is `{supplied}`; `Parameter::convert` converts it",
            self.name, self.ty
        )))
    }

    /// Converts `tensor` to the declared element type and format. A matrix with one row or one column is accepted for a
    /// vector.
    pub fn convert<'a>(&self, tensor: &Tensor<'a>) -> Result<Tensor<'a>, Error> {
        let tensor = match (self.ty.rank(), tensor.shape()) {
            (1, [_, 1] | [1, _]) => tensor.reshaped_to_vector()?,
            _ => tensor.clone(),
        };
        self.check_rank(tensor.shape())?;
        // A fill value of 0 is replaced by the parameter's, because files cannot record any other. Replacing any other
        // fill value would silently change the tensor.
        let (supplied, declared) = (tensor.encoding(), &self.ty.encoding);
        if !supplied.is_dense() && !declared.is_dense() && ![Number::ZERO, declared.fill].contains(&supplied.fill) {
            return Err(Error::arguments(format!(
                "the absent entries of `{}` stand for {}, but those of the argument stand for {}; make it dense first",
                self.name, declared.fill, supplied.fill
            )));
        }
        tensor
            .convert(self.ty.element, &self.ty.encoding)
            .map_err(|error| error.at(format_args!("as `{}: {}`", self.name, self.ty)))
    }

    pub(super) fn check_rank(&self, shape: &[usize]) -> Result<(), Error> {
        match shape.len() == self.ty.rank() {
            true => Ok(()),
            false => Err(Error::arguments(format!(
                "`{}` is declared as `{}`, but the argument has shape {shape:?}",
                self.name, self.ty
            ))),
        }
    }
}

/// A [`KernelSignature`] as an object file's manifest stores it. The names of the fields are part of that format.
#[derive(Serialize, Deserialize)]
struct StoredSignature {
    params: Vec<(Arc<str>, StoredType)>,
    results: Vec<(Arc<str>, StoredType)>,
    updated: Vec<usize>,
    statics: Vec<usize>,
    dimensions: Arc<[Arc<str>]>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    size_rules: Vec<StoredRule>,
}

impl From<KernelSignature> for StoredSignature {
    fn from(signature: KernelSignature) -> StoredSignature {
        let KernelSignature { params, results, updated, statics, dimensions, size_rules } = signature;
        let size_rules = size_rules.into_iter().map(StoredRule::from).collect();
        let stored = |param: Parameter| (param.name, StoredType::new(&param.ty));
        let [params, results] = [params, results].map(|list| list.into_iter().map(stored).collect());
        StoredSignature { params, results, updated, statics, dimensions, size_rules }
    }
}

impl TryFrom<StoredSignature> for KernelSignature {
    type Error = String;

    fn try_from(stored: StoredSignature) -> Result<KernelSignature, String> {
        let read = |list: Vec<(_, StoredType)>| -> Result<_, String> {
            list.into_iter().map(|(name, ty)| Ok((name, ty.parse()?.into()))).collect()
        };
        let tensors = [read(stored.params)?, read(stored.results)?];
        let size_rules = stored.size_rules.into_iter().map(SizeRule::from).collect();
        Ok(KernelSignature {
            size_rules,
            ..KernelSignature::new(tensors, stored.updated, stored.statics, stored.dimensions)
        })
    }
}
