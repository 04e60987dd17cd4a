//! Packs the 8-bit factors of a sum four to a word, so that one `dot` does the work of four multiply-adds.
//!
//! ```text
//! y[m, n] = sum[k](i32(a[m, k]) * i32(b[k, n]))      a_words[m, q] = the bytes a[m, 4q..4q + 4]
//!                                                    b_words[q, n] = the bytes b[4q..4q + 4, n] + 128
//!                                                    a_total[m] = sum[k](i32(a[m, k]))
//!                                                    y[m, n] = sum[q](dot(b_words[q, n], a_words[m, q])) - 128 * a_total[m]
//! ```
//!
//! The instruction takes one unsigned and one signed word. So if the factors are alike in that, a dense one is shifted
//! by 128, and a total of the other takes the shift out again. A sparse factor has a word wherever it has one of the
//! four entries. What remains is an ordinary product of `i32`s, which the search tiles as it would any other.

use sparsec_dialects::{Dim, Encoding, Level, LevelKind, Number, Opcode, Part, Reduction, Scalar, TensorType};

use crate::planner::schedule::loops::free_indices_in_storage_order;
use crate::planner::{MAX_GROWTH, Optimisation, Planner};
use crate::tensor::presence_needs::operands_needing_presence;
use crate::tensor::{
    Access, Affine, Constraint, Expr, Fill, IndexVar, Indexed, Loop, Operator, Statement, Subscript, TensorVar,
};

const BYTES: u32 = 4;
/// How often each value of a dense factor, or each entry of a sparse one, must be used to repay its packing in each
/// call.
const LEAST_DENSE_USES: f64 = 8.0;
const LEAST_SPARSE_USES: f64 = 512.0;
/// A shorter sum has too few words to gain anything.
const LEAST_TERMS: f64 = 16.0;
/// From this share of the words being present, the absent ones are stored too.
const DENSE_FROM: f64 = 0.5;

fn integer(value: i128) -> Expr {
    Expr::literal(Number::integer(value), Scalar::I32)
}

/// The 8-bit value that `factor` widens to an `i32` or a float, which changes no such value.
fn byte_operand(factor: &Expr) -> Option<&Expr> {
    let Expr::Apply(Operator::Cast(Scalar::I32 | Scalar::F32 | Scalar::F64), operands) = factor else { return None };
    if matches!(operands[0].element(), Scalar::I8 | Scalar::U8) {
        Some(&operands[0])
    } else {
        byte_operand(&operands[0])
    }
}

/// The bits of `byte`, in the `place` that they have in a word.
fn in_place(byte: Expr, place: Expr) -> Expr {
    Expr::product([byte.cast(Scalar::U8).cast(Scalar::I32), place], Scalar::I32)
}

impl Planner<'_> {
    /// The body of `statement`, with each product of bytes rewritten where that pays. Plans the temporaries.
    pub fn with_byte_dots(&mut self, statement: &Statement) -> Expr {
        let has_bytes = statement.body.any(&mut |node| byte_operand(node).is_some());
        match has_bytes && self.machine.is_a_real_cpu() && self.guidance.allows(Optimisation::ByteDots) {
            true => self.byte_dots_in(&statement.body, statement, self.needs_pattern(statement)),
            false => statement.body.clone(),
        }
    }

    fn byte_dots_in(&mut self, expr: &Expr, statement: &Statement, presence_matters: bool) -> Expr {
        if let Expr::Apply(operator, operands) = expr {
            let needs = operands_needing_presence(*operator, operands, Expr::fill, presence_matters);
            let rewritten = operands.iter().zip(needs).map(|(operand, needs_presence)| {
                self.byte_dots_in(operand, statement, needs_presence || *operator == Operator::Stored)
            });
            return Expr::Apply(*operator, rewritten.collect());
        }
        let Some((depth, [packed, shifted])) = self.byte_product(expr, statement) else {
            return expr.map_children(|child| self.byte_dots_in(child, statement, true));
        };
        let word = IndexVar::new(
            "word",
            Level { part: Part::Quotient(BYTES), ..Level::new(0, LevelKind::Dense) }
                .dim(std::slice::from_ref(&depth.size)),
        );
        let [packed, shifted] = [packed, shifted].map(|factor| self.stored_factor(factor, statement));
        let is_signed = packed.element() == Scalar::I8;
        let shift = if packed.element() != shifted.element() {
            0
        } else if is_signed {
            128
        } else {
            -128
        };
        let [packed_words, shifted_words] = [(&packed, 0), (&shifted, shift)]
            .map(|(factor, shift)| self.plan_words(factor, shift, depth, &word, statement));
        let words = if is_signed { [shifted_words, packed_words] } else { [packed_words, shifted_words] };
        let mut total = Expr::reduce(Reduction::Sum, &[word], Expr::apply(Operator::DOT, words)).into_full();
        if shift != 0 {
            let sum = Expr::reduce(Reduction::Sum, std::slice::from_ref(depth), packed.cast(Scalar::I32));
            let excess = Expr::product([sum, integer(shift)], Scalar::I32);
            total = Expr::apply(Operator::SUB, [total, self.plan_dense("excess", excess, statement)]);
        }
        if !presence_matters || expr.is_full() {
            return total.cast(expr.element());
        }
        let mask = self.plan_pattern(&statement.result.name, expr, &expr.indices(), statement.location);
        let is_present = Expr::apply(Operator::Without(Number::ZERO), [Expr::Read(mask)]);
        Expr::product([is_present.cast(Scalar::I32), total], Scalar::I32).cast(expr.element())
    }

    /// The index and the factors of `expr`, if it is a sum of products of bytes that is worth packing. The second
    /// factor is dense.
    fn byte_product<'e>(&mut self, expr: &'e Expr, statement: &Statement) -> Option<(&'e IndexVar, [&'e Expr; 2])> {
        let Expr::Reduce(Reduction::Sum, loops, term) = expr else { return None };
        let (Expr::Apply(Operator::MUL, factors), [Loop { index: depth, .. }]) = (&**term, &loops[..]) else {
            return None;
        };
        let mut factors = [byte_operand(&factors[0])?, byte_operand(&factors[1])?];
        let is_static =
            |factor: &Expr| factor.accesses().iter().all(|access| self.static_tensors.contains(&access.tensor));
        factors.sort_by_key(|factor| (factor.is_full(), !is_static(factor)));
        let can_be_packed = |factor: &Expr| {
            let fits = || self.estimates.points_of(&factor.indices()) <= MAX_GROWTH * self.estimates.max_stored_values;
            match factor {
                Expr::Read(access) if !access.is_dense() => {
                    access.has_distinct_indices() && factor.fill() == Fill::ZERO
                }
                Expr::Read(access)
                    if !access.subscripts.iter().all(|subscript| subscript.is(depth) || !subscript.uses(depth)) =>
                {
                    false
                }
                _ => factor.is_full() && fits(),
            }
        };
        let repays = |factor: &Expr, other: &Expr| {
            let own = Vec::from_iter(other.indices().into_iter().filter(|index| !factor.uses(index)));
            let uses = self.estimates.points_of(&own)
                * self
                    .estimates
                    .density(&statement.body, &statement.indices)
                    .min(self.estimates.density(other, &other.indices()));
            is_static(factor) || uses >= if factor.is_full() { LEAST_DENSE_USES } else { LEAST_SPARSE_USES }
        };
        let [first, second] = factors;
        // An `i32` holds a sum of floats exactly, unless that is long.
        let is_exact = term.element() == Scalar::I32 || !depth.sum_facts.is_long;
        let is_possible =
            is_exact && second.is_full() && factors.iter().all(|factor| factor.uses(depth) && can_be_packed(factor));
        let pays = self.machine.vectors().has_byte_dots
            && self.estimates.size(&depth.size) >= LEAST_TERMS
            && repays(first, second)
            && repays(second, first);
        (is_possible && self.guidance.allows(Optimisation::Temporaries) && self.guidance.decide(pays))
            .then_some((depth, factors))
    }

    /// Plans a dense temporary that holds `value`, and returns a read of it.
    fn plan_dense(&mut self, purpose: &str, value: Expr, statement: &Statement) -> Expr {
        let indices = free_indices_in_storage_order(&value);
        let ty = TensorType::dense(value.element(), indices.iter().map(|index| index.size.clone()).collect());
        let tensor = TensorVar::new(&format!("{}_{purpose}", statement.result.name), ty);
        Expr::Read(Access::new(
            &self.plan(Statement::new(tensor, indices.clone(), value, statement.location)),
            &indices,
        ))
    }

    /// Plans the words of `factor`, a read, with `shift` added to each byte. Returns a read of them at `word`.
    fn plan_words(
        &mut self,
        factor: &Expr,
        shift: i128,
        depth: &IndexVar,
        word: &IndexVar,
        statement: &Statement,
    ) -> Expr {
        let Expr::Read(access) = factor else { unreachable!("the factor has been stored") };
        let indices = Vec::from_iter(
            access.indices().into_iter().map(|index| if index == *depth { word.clone() } else { index }),
        );
        let mut ty = TensorType::dense(Scalar::I32, indices.iter().map(|index| index.size.clone()).collect());
        let byte_at = |within: &Affine| within.clone().plus(BYTES.into(), &word.into());
        let is_sparse = !access.is_dense() && self.word_density(access, depth) < DENSE_FROM;
        let body = if access.is_dense() {
            let bytes = (0..BYTES).map(|within| {
                let at = [(depth.clone(), Subscript::Affine(byte_at(&Affine::constant(within.into()))))];
                let byte = Expr::Read(access.substitute(&at)).cast(Scalar::I32).into_full();
                let byte = if shift == 0 { byte } else { Expr::apply(Operator::ADD, [byte, integer(shift)]) };
                in_place(byte, integer(1 << (8 * within)))
            });
            bytes.reduce(|sum, byte| Expr::apply(Operator::ADD, [sum, byte])).expect("a word has bytes")
        } else {
            let within = IndexVar::new("byte", Dim::Fixed(BYTES.into()));
            let bits = Expr::Coordinate((&within).into()).cast(Scalar::I32);
            let place = Expr::apply(Operator::Arith(Opcode::Pow), [integer(256), bits]);
            let equation = Constraint::equation(depth.into(), &byte_at(&(&within).into()));
            in_place(factor.clone(), place).sum_where(&[depth.clone(), within], [equation])
        };
        if is_sparse {
            ty.encoding = self.sparse_encoding(&ty, 0..ty.rank());
        }
        let name = format!("{}_words", access.tensor.name);
        let mut words = self.plan(Statement::new(TensorVar::new(&name, ty), indices.clone(), body, statement.location));
        if is_sparse {
            let entries = self.word_density(access, depth) * self.estimates.points(&words.ty.shape);
            self.estimates.set_entries(&words, entries);
            words = self.in_the_blocks_of(access, words, &indices[0], statement);
        }
        Expr::Read(Access::new(&words, &indices))
    }

    /// The estimated share of the words of the sparse `access` that hold an entry.
    fn word_density(&self, access: &Access, depth: &IndexVar) -> f64 {
        let density = self.estimates.entries(&access.tensor) / self.estimates.points(&access.tensor.ty.shape);
        let run = access.block_size(depth).filter(|_| !access.has_entries_along(depth)).unwrap_or(1).min(BYTES);
        1.0 - (1.0 - density.min(1.0)).powf(f64::from(BYTES) / f64::from(run))
    }

    /// The sparse `words`, or a copy in blocks if the matrix `access` stores its `rows` in dense blocks. The rows of a
    /// block can then still share their loads.
    fn in_the_blocks_of(
        &mut self,
        access: &Access,
        words: TensorVar,
        rows: &IndexVar,
        statement: &Statement,
    ) -> TensorVar {
        let Some(height) = access.block_size(rows).filter(|_| words.ty.rank() == 2 && !access.has_entries_along(rows))
        else {
            return words;
        };
        let levels = [
            Level { part: Part::Quotient(height), ..Level::new(0, LevelKind::Dense) },
            Level::new(1, LevelKind::Compressed),
            Level { part: Part::Remainder(height), ..Level::new(0, LevelKind::Dense) },
        ];
        let ty = TensorType {
            encoding: Encoding::new(levels).expect("these are blocks of rows"),
            ..TensorType::clone(&words.ty)
        };
        let conversion =
            self.schedule_copy(&words, &TensorVar::new(&format!("{}_blocked", words.name), ty), statement.location);
        let copy = self.emit(conversion.statement.clone(), conversion);
        self.estimates.set_copy(&copy, &words);
        copy
    }
}
