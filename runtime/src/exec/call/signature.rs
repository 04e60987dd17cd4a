//! A kernel's parameters and results, and the sizes that a call's arguments give their dimensions.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};
use sparsec_dialects::{Dim, Encoding, Function, MAX_SIZE, Number, Scalar, TensorType, Value};

use super::stored::StoredSignature;
use crate::{Error, Tensor};

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Arc<str>,
    pub ty: Arc<TensorType>,
    pub is_static: bool,
    /// The signature's named dimensions.
    dimensions: Arc<[Arc<str>]>,
    /// For each of its dimensions that is a name, the number of that.
    numbers: Vec<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "StoredSignature", try_from = "StoredSignature")]
pub struct Signature {
    pub params: Vec<Parameter>,
    /// The declared results, and then the new value of each `inout` parameter.
    pub results: Vec<Parameter>,
    /// The numbers of the `inout` parameters.
    pub updated: Vec<usize>,
    /// The numbers of the `static` parameters.
    pub statics: Vec<usize>,
    pub dimensions: Arc<[Arc<str>]>,
}

impl Signature {
    pub fn of(function: &Function) -> Signature {
        let declared = |values: &[Value]| {
            let ty = |value| function.ty(value).as_tensor().expect("a kernel takes and returns tensors").clone();
            values.iter().map(|&value| (function[value].name.clone().unwrap_or_default(), ty(value))).collect()
        };
        let tensors = [function.params(), function.results()].map(declared);
        Signature::new(tensors, function.updated(), function.listed("static"), function.dimensions().into())
    }

    pub(super) fn new(
        [params, results]: [Vec<(Arc<str>, Arc<TensorType>)>; 2],
        updated: Vec<usize>,
        statics: Vec<usize>,
        dimensions: Arc<[Arc<str>]>,
    ) -> Signature {
        let number =
            |size: &Dim| dimensions.iter().position(|name| *size == Dim::Named(name.clone())).unwrap_or_default();
        let parameter = |(name, ty): (_, Arc<TensorType>)| {
            let numbers = ty.shape.iter().map(number).collect();
            Parameter { name, ty, is_static: false, dimensions: dimensions.clone(), numbers }
        };
        let [mut params, results] = [params, results].map(|own| Vec::from_iter(own.into_iter().map(parameter)));
        params.iter_mut().enumerate().for_each(|(number, param)| param.is_static = statics.contains(&number));
        Signature { params, results, updated, statics, dimensions }
    }

    /// The number of the dimension `name`, with the size that a caller gives it.
    pub fn set_size(&self, name: &str, size: u64) -> Result<(usize, u64), Error> {
        match self.dimensions.iter().position(|own| **own == *name) {
            Some(number) if size <= MAX_SIZE => Ok((number, size)),
            Some(_) => Err(Error::arguments(format!("the size {size} of {name} is more than the limit of 2^62"))),
            None => Err(Error::arguments(format!(
                "the kernel has no dimension `{name}`; it has [{}]",
                self.dimensions.join(", ")
            ))),
        }
    }

    /// The value of `size` where the named dimensions have these sizes, which [`Sizes::finish`] has passed.
    pub fn resolve(&self, size: &Dim, sizes: &[u64]) -> u64 {
        evaluate(size, &self.dimensions, sizes).unwrap_or_default() as u64
    }

    /// Those among its `sizes` that the dimensions of `part` have, which was split from its function.
    pub fn sizes_for(&self, part: &Signature, sizes: &[u64]) -> Vec<u64> {
        part.dimensions.iter().map(|name| sizes[self.number_of(name)]).collect()
    }

    pub(super) fn number_of(&self, dimension: &str) -> usize {
        self.dimensions.iter().position(|own| **own == *dimension).expect("no pass adds a dimension")
    }

    /// The parameter whose new value is the result with this number.
    pub fn updated_by(&self, result: usize) -> Option<usize> {
        (result + self.updated.len()).checked_sub(self.results.len()).map(|number| self.updated[number])
    }
}

fn evaluate(size: &Dim, names: &[Arc<str>], sizes: &[u64]) -> Option<i64> {
    size.evaluate(&|name| Some(sizes[names.iter().position(|own| **own == *name)?]))
}

impl Parameter {
    /// The shape that it has where the named dimensions have these sizes, which [`Sizes::finish`] has passed.
    pub fn shape(&self, sizes: &[u64]) -> SmallVec<[usize; 4]> {
        let size = |(size, &number): (&Dim, &usize)| match size {
            Dim::Named(_) => sizes[number] as usize,
            _ => evaluate(size, &self.dimensions, sizes).unwrap_or_default() as usize,
        };
        self.ty.shape.iter().zip(&self.numbers).map(size).collect()
    }

    /// Checks that each formula in its shape and its levels gives a size.
    fn check_formulas(&self, sizes: &[u64]) -> Result<(), Error> {
        let encoding = &self.ty.encoding;
        let of_levels =
            (0..if encoding.is_plain() { 0 } else { encoding.depth() }).map(|level| self.ty.level_size(level));
        let formulas = self.ty.shape.iter().filter(|size| matches!(size, Dim::Formula(_))).cloned();
        for size in formulas.chain(of_levels) {
            let fault = match evaluate(&size, &self.dimensions, sizes) {
                Some(0..) => continue,
                Some(negative) => format!("is {negative}"),
                None => "divides by zero or passes 2^62".into(),
            };
            let named = self.dimensions.iter().zip(sizes).filter(|(name, _)| size.names().contains(name));
            let values: String = named.map(|(name, size)| format!(", {name} = {size}")).collect();
            let values = values.replacen(',', " where", 1);
            return Err(Error::arguments(format!("the size {size} in `{}` {fault}{values}", self.name)));
        }
        Ok(())
    }

    /// Checks all but the sizes.
    pub fn check(&self, tensor: &Tensor) -> Result<(), Error> {
        self.check_type(tensor.element(), tensor.encoding(), tensor.shape())
    }

    pub fn check_type(&self, element: Scalar, given: &Encoding, shape: &[usize]) -> Result<(), Error> {
        let declared = &self.ty.encoding;
        let fits = |fixed: Option<_>, actual| fixed.is_none() || fixed == actual;
        let same_widths = fits(declared.position_width, given.position_width)
            && fits(declared.coordinate_width, given.coordinate_width);
        let same_levels = declared.levels() == given.levels() && declared.fill == given.fill;
        if element == self.ty.element && same_levels && same_widths {
            return Ok(());
        }
        self.check_rank(shape)?;
        let given = TensorType {
            element,
            shape: shape.iter().map(|&size| Dim::Fixed(size as u64)).collect(),
            encoding: if same_widths { given.without_widths() } else { given.clone() },
        };
        Err(Error::arguments(format!(
            "`{}` is declared as `{}`, but the argument is `{given}`; `Parameter::convert` converts it",
            self.name, self.ty
        )))
    }

    /// `tensor` in this element type and format. A matrix with one row or column will do for a vector.
    pub fn convert<'a>(&self, tensor: &Tensor<'a>) -> Result<Tensor<'a>, Error> {
        let tensor = match (self.ty.rank(), tensor.shape()) {
            (1, [_, 1] | [1, _]) => tensor.reshaped_to_vector()?,
            _ => tensor.clone(),
        };
        self.check_rank(tensor.shape())?;
        // Absent zeros take on the parameter's fill, as those of a file do. Any other would change its value.
        let (given, declared) = (tensor.encoding(), &self.ty.encoding);
        if !given.is_dense() && !declared.is_dense() && ![Number::ZERO, declared.fill].contains(&given.fill) {
            return Err(Error::arguments(format!(
                "the absent entries of `{}` stand for {}, but those of the argument stand for {}; make it dense first",
                self.name, declared.fill, given.fill
            )));
        }
        tensor
            .convert(self.ty.element, &self.ty.encoding)
            .map_err(|error| error.at(format_args!("as `{}: {}`", self.name, self.ty)))
    }

    fn check_rank(&self, shape: &[usize]) -> Result<(), Error> {
        match shape.len() == self.ty.rank() {
            true => Ok(()),
            false => Err(Error::arguments(format!(
                "`{}` is declared as `{}`, but the argument has shape {shape:?}",
                self.name, self.ty
            ))),
        }
    }
}

/// What gave a dimension its size.
#[derive(Clone, Copy)]
enum Origin<'a> {
    Caller,
    Argument(&'a Parameter, usize),
}

/// The sizes of a signature's named dimensions, as far as they are known.
pub struct Sizes<'a> {
    signature: &'a Signature,
    known: SmallVec<[Option<(u64, Origin<'a>)>; 8]>,
}

impl<'a> Sizes<'a> {
    /// Starts from the sizes that the caller has set, by the number of the dimension.
    pub fn new(signature: &'a Signature, set: &[(usize, u64)]) -> Sizes<'a> {
        let mut known: SmallVec<_> = smallvec![None; signature.dimensions.len()];
        set.iter().for_each(|&(number, size)| known[number] = Some((size, Origin::Caller)));
        Sizes { signature, known }
    }

    /// Takes the sizes of an argument, which must agree with those known.
    pub fn bind(&mut self, parameter: &'a Parameter, shape: &[usize]) -> Result<(), Error> {
        parameter.check_rank(shape)?;
        for (axis, (declared, &number)) in parameter.ty.shape.iter().zip(&parameter.numbers).enumerate() {
            let size = shape[axis] as u64;
            let (expected, origin) = match declared {
                Dim::Fixed(fixed) => (*fixed, None),
                Dim::Formula(_) => unreachable!("only a result has a formula"),
                Dim::Named(_) => {
                    let (expected, origin) =
                        *self.known[number].get_or_insert((size, Origin::Argument(parameter, axis)));
                    (expected, Some(origin))
                }
            };
            if size != expected {
                let reason = match origin {
                    None => format!("it is declared as `{}`", parameter.ty),
                    Some(Origin::Caller) => format!("{declared} is set to {expected}"),
                    Some(Origin::Argument(other, axis)) => {
                        format!("{declared} is {expected}, from axis {axis} of `{}`", other.name)
                    }
                };
                return Err(Error::arguments(format!(
                    "shape mismatch: `{}` has shape {shape:?}, with {size} on axis {axis}, but {reason}",
                    parameter.name
                )));
            }
        }
        Ok(())
    }

    /// The size of the dimension with this number, if it is known.
    pub fn get(&self, number: usize) -> Option<u64> {
        self.known[number].map(|(size, _)| size)
    }

    /// All the sizes, with `default` for those that nothing has fixed.
    pub fn finish(&self, default: Option<u64>) -> Result<SmallVec<[u64; 8]>, Error> {
        let unknown = |name| {
            Error::arguments(format!(
                "nothing gives the dimension {name} a size; set it with `--dim {name}=SIZE`, `Options::dim` or `dims=`"
            ))
        };
        let known = self.known.iter().zip(self.signature.dimensions.iter());
        let sizes: SmallVec<_> = known
            .map(|(known, name)| known.map(|(size, _)| size).or(default).ok_or_else(|| unknown(name)))
            .collect::<Result<_, _>>()?;
        let Signature { params, results, .. } = self.signature;
        params.iter().chain(results).try_for_each(|parameter| parameter.check_formulas(&sizes)).map(|()| sizes)
    }
}
