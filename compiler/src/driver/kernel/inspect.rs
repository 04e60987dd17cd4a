//! Which packing of a `static` operand suits a kernel.

use sparsec_runtime::analysis::repack::Inspection;
use sparsec_runtime::tensor::degrees::Degrees;

use super::Route;
use crate::driver::key::{EvenlySpread, LongSums};
use crate::planner::Optimisation;
use crate::{Error, Kernel, Key, OperandSummary, Parameter};

/// A packing has to cost no more than this share of what the operand does as it is, since estimates are rough.
const WORTHWHILE: f64 = 0.97;

/// The calls to plan for.
pub struct ExpectedCall {
    pub key: Key,
    pub sizes: Vec<u64>,
    /// Each operand as it comes, and as the code reads it once any packing is done.
    pub given: Vec<OperandSummary>,
    pub read: Vec<OperandSummary>,
}

impl Kernel {
    /// Prepared calls with these sizes and operands. A `static` one is inspected where it is `known`, by its number.
    pub fn expect<'t>(
        &self,
        sizes: Vec<u64>,
        given: Vec<OperandSummary>,
        known: impl Fn(usize) -> Option<&'t sparsec_runtime::Tensor<'t>>,
    ) -> Result<ExpectedCall, Error> {
        let mut read = given.clone();
        for &number in &self.signature().statics {
            if let Some(found) = known(number).map(|tensor| self.inspect(tensor)).transpose()?.flatten() {
                read[number] = self.cheapest_packing(number, &found, &sizes, &read)?;
            }
        }
        let even = |(param, own): (&Parameter, &OperandSummary)| EvenlySpread {
            entries: own.entries,
            shape: param.shape(&sizes),
        };
        let imagined = Vec::from_iter(self.signature().params.iter().zip(&given).map(even));
        let long_sums =
            self.long_sums(&sizes, |param| known(param).map_or(&imagined[param] as &dyn Degrees, |own| own));
        Ok(ExpectedCall { key: self.key(&sizes, &read, long_sums, true), sizes, given, read })
    }

    /// `None` where there is nothing to choose from.
    pub fn inspect(&self, tensor: &sparsec_runtime::Tensor) -> Result<Option<Inspection>, Error> {
        // A sparse result might share the operand's arrays, and so show how it was packed.
        let are_all_dense = self.signature().results.iter().all(|result| result.ty.encoding.is_dense());
        let inspection =
            (are_all_dense && self.route() != Route::Device && self.guidance.allows(Optimisation::Inspection))
                .then(|| Inspection::of(tensor));
        Ok(inspection.transpose()?.flatten().filter(|found| !found.packings().is_empty()))
    }

    /// The one among `operands` with this `number`, in the packing that makes the cheapest plan, or as it is.
    pub(crate) fn cheapest_packing(
        &self,
        number: usize,
        found: &Inspection,
        sizes: &[u64],
        operands: &[OperandSummary],
    ) -> Result<OperandSummary, Error> {
        let (given, mut operands) = (operands[number], operands.to_vec());
        let mut cycles = |operand| {
            operands[number] = operand;
            Ok::<_, Error>(
                self.pipeline.plan(self.specialized(&self.key(sizes, &operands, LongSums::new(), true))?)?.cycles,
            )
        };
        let mut best = (WORTHWHILE * cycles(given)?, given);
        for (packing, entries, encoding) in found.packings() {
            let (position_width, coordinate_width) = (encoding.position_width, encoding.coordinate_width);
            let packed = OperandSummary { entries, position_width, coordinate_width, packing: Some(packing), ..given };
            best = std::cmp::min_by(best, (cycles(packed)?, packed), |a, b| a.0.total_cmp(&b.0));
        }
        Ok(best.1)
    }
}
