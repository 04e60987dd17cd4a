//! Expression trees: the value of one element of a tensor, as a function of index variables.
//!
//! This file has the tree and its general walks and constructors. `presence.rs` works out where a tree has entries.

use sparsec_dialects::{Number, Reduction, Scalar};

use super::{Access, Affine, Bindings, Constraint, IndexVar, Indexed, Loop, Operator, Subscript};
use sparsec_dialects::{NumberKind, Opcode};

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Read(Access),
    Literal(Number, Scalar),
    /// The value of an affine form of indices and sizes, such as the `i` and the `j` of `j <= i`.
    Coordinate(Affine),
    /// True where the constraint holds, and absent elsewhere.
    Within(Constraint),
    /// An elementwise operation and its operands.
    Apply(Operator, Vec<Expr>),
    /// A reduction, the schedule of the indices that it reduces over, and its term.
    Reduce(Reduction, Vec<Loop>, Box<Expr>),
}

/// An expression depends on its free indices: those that it uses and does not reduce over.
impl Indexed for Expr {
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool {
        match self {
            Expr::Read(access) => access.any_index(test),
            Expr::Coordinate(form) | Expr::Within(Constraint { form, .. }) => form.any_index(test),
            Expr::Reduce(_, loops, body) => {
                body.any_index(&mut |index| loops.iter().all(|entry| entry.index != *index) && test(index))
            }
            _ => self.children().iter().any(|child| child.any_index(test)),
        }
    }
}

impl Expr {
    pub fn apply<const N: usize>(operator: Operator, operands: [Expr; N]) -> Expr {
        Expr::Apply(operator, operands.into())
    }

    /// Returns `number` as a constant, converted to the type `element`.
    pub fn literal(number: Number, element: Scalar) -> Expr {
        Expr::Literal(number.cast(element), element)
    }

    /// The product of `factors`, or 1 if there are none.
    pub fn product(factors: impl IntoIterator<Item = Expr>, element: Scalar) -> Expr {
        let product = factors.into_iter().reduce(|left, right| Expr::apply(Operator::times(element), [left, right]));
        product.unwrap_or(Expr::Literal(Number::ONE, element))
    }

    /// Returns the factors of a product, however it is parenthesised. An expression that is not a product is a single
    /// factor.
    pub fn factors(&self) -> Vec<&Expr> {
        if let Expr::Apply(Operator::MUL, operands) = self {
            operands.iter().flat_map(Expr::factors).collect()
        } else {
            vec![self]
        }
    }

    /// Returns the reduction of `body` over `indices` with the default schedule, or `body` itself if there are no
    /// indices. [`super::reduce`] also avoids visiting absent terms that are not the identity.
    pub fn reduce(reduction: Reduction, indices: &[IndexVar], body: Expr) -> Expr {
        if indices.is_empty() { body } else { Expr::Reduce(reduction, Loop::serial(indices), body.into()) }
    }

    /// Returns the sum of `self` over the values of `indices` that meet the `constraints`. For `bool`s the sum is an
    /// `any`.
    pub fn sum_where(self, indices: &[IndexVar], constraints: impl IntoIterator<Item = Constraint>) -> Expr {
        let element = self.element();
        let factors = constraints.into_iter().map(|constraint| Expr::Within(constraint).cast(element)).chain([self]);
        let reduction = if element == Scalar::Bool { Reduction::Any } else { Reduction::Sum };
        Expr::reduce(reduction, indices, Expr::product(factors, element))
    }

    pub fn cast(self, to: Scalar) -> Expr {
        if self.element() == to { self } else { Expr::apply(Operator::Cast(to), [self]) }
    }

    pub fn element(&self) -> Scalar {
        match self {
            Expr::Read(access) => access.tensor.ty.element,
            Expr::Literal(_, element) => *element,
            Expr::Coordinate(_) => Scalar::Index,
            Expr::Within(_) => Scalar::Bool,
            Expr::Apply(operator, operands) => operator.element(|| operands[operands.len() - 1].element()),
            Expr::Reduce(.., body) => body.element(),
        }
    }

    pub fn children(&self) -> &[Expr] {
        match self {
            Expr::Apply(_, operands) => operands,
            Expr::Reduce(.., body) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// Returns a copy of this node in which each child is replaced by `map(child)`.
    pub fn map_children(&self, mut map: impl FnMut(&Expr) -> Expr) -> Expr {
        match self {
            Expr::Apply(operator, operands) => Expr::Apply(*operator, operands.iter().map(map).collect()),
            Expr::Reduce(reduction, loops, body) => Expr::Reduce(*reduction, loops.clone(), map(body).into()),
            _ => self.clone(),
        }
    }

    /// Returns a copy in which each subtree that equals `original` is replaced by `replacement`.
    pub fn replace(&self, original: &Expr, replacement: &Expr) -> Expr {
        if self == original {
            replacement.clone()
        } else {
            self.map_children(|child| child.replace(original, replacement))
        }
    }

    /// Returns a copy in which each read of `tensor`, outside subscripts, is replaced by `read(access)`.
    pub fn replace_reads(&self, tensor: &super::TensorVar, read: &impl Fn(&Access) -> Expr) -> Expr {
        match self {
            Expr::Read(access) if access.tensor == *tensor => read(access),
            _ => self.map_children(|child| child.replace_reads(tensor, read)),
        }
    }

    /// Whether `test` holds for this node or any below it.
    pub fn any<'a>(&'a self, test: &mut impl FnMut(&'a Expr) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }

    /// Returns the values that `pick` gives for this node and those below it, in preorder and without duplicates.
    pub fn distinct<'a, T: PartialEq>(&'a self, mut pick: impl FnMut(&'a Expr) -> Option<T>) -> Vec<T> {
        let mut found = Vec::new();
        self.any(&mut |node| {
            found.extend(pick(node).filter(|item| !found.contains(item)));
            false
        });
        found
    }

    pub fn has_reduction(&self) -> bool {
        self.any(&mut |node| matches!(node, Expr::Reduce(..)))
    }

    /// Whether the node itself is a function such as `exp`, which takes many instructions.
    pub fn is_a_function(&self) -> bool {
        use sparsec_dialects::Opcode::{Exp, Log, Pow, Tanh};
        matches!(self, Expr::Apply(Operator::Arith(Exp | Log | Tanh | Pow) | Operator::Call(_), _))
            && self.as_small_power().is_none()
    }

    /// The expression with a constant in place of its subtree `part`: what is computed around that.
    pub fn without(&self, part: &Expr) -> Expr {
        self.replace(part, &Expr::literal(Number::ONE, part.element()))
    }

    /// Whether every access is present everywhere, and nothing tests the indices.
    pub fn reads_only_dense_tensors(&self) -> bool {
        self.accesses().iter().all(|access| access.is_full()) && !self.any(&mut |node| matches!(node, Expr::Within(_)))
    }

    /// The equation that this factor tests, if it is such a test, perhaps cast to a number, and does not mark the
    /// result's padding.
    pub fn as_equation(&self) -> Option<&Constraint> {
        match self {
            Expr::Apply(Operator::Cast(_), operands) => operands[0].as_equation(),
            Expr::Within(test) => Some(test).filter(|test| test.is_equation() && !test.fails_only_in_padding),
            _ => None,
        }
    }

    /// The base and the exponent, if this is a power that a few multiplications give to within rounding.
    pub fn as_small_power(&self) -> Option<(&Expr, usize)> {
        let Expr::Apply(Operator::Arith(Opcode::Pow), operands) = self else { return None };
        let Expr::Literal(exponent, element) = operands[1] else { return None };
        let exponent = (2..=4).find(|&small| exponent.to_f64() == small as f64)?;
        (element.kind() != NumberKind::Complex).then_some((&operands[0], exponent))
    }

    /// Whether the expression has a function that only the host's runtime computes, and a GPU cannot.
    pub fn needs_the_host(&self) -> bool {
        use Opcode::{Exp, Log, Pow, Sqrt, Tanh};
        self.any(&mut |node| {
            matches!(node, Expr::Apply(Operator::Arith(Exp | Log | Pow | Sqrt | Tanh), _))
                && node.element().kind() == NumberKind::Complex
        })
    }

    /// Returns the distinct accesses, except those inside subscripts, such as the `ids[i]` of `x[ids[i]]`.
    pub fn accesses(&self) -> Vec<&Access> {
        self.distinct(|node| if let Expr::Read(access) = node { Some(access) } else { None })
    }

    /// Like [`Expr::walk_accesses`], but for this node only, without its children.
    fn walk_node_accesses<'a>(&'a self, visit: &mut dyn FnMut(&'a Access, usize)) {
        match self {
            Expr::Read(access) => access.walk(0, visit),
            Expr::Coordinate(form) | Expr::Within(Constraint { form, .. }) => {
                form.gathers().for_each(|gather| gather.access.walk(1, visit))
            }
            _ => {}
        }
    }

    /// Calls `visit` on every access, with the number of gathers that enclose it. In `x[ids[i]]`, that is 0 for `x` and
    /// 1 for `ids`.
    pub fn walk_accesses<'a>(&'a self, visit: &mut dyn FnMut(&'a Access, usize)) {
        self.walk_node_accesses(visit);
        self.children().iter().for_each(|child| child.walk_accesses(visit));
    }

    /// Returns the number of nodes in the tree, counting each gather as a node.
    pub fn node_count(&self) -> usize {
        let mut count = 1;
        self.walk_node_accesses(&mut |_, depth| count += usize::from(depth > 0));
        count + self.children().iter().map(Expr::node_count).sum::<usize>()
    }

    /// Returns the height of the tree, counting nested gathers as levels of it.
    pub fn depth(&self) -> usize {
        let mut deepest = self.children().iter().map(Expr::depth).max().unwrap_or(0);
        self.walk_node_accesses(&mut |_, depth| deepest = deepest.max(depth));
        1 + deepest
    }

    /// Returns how deeply the loops of the reductions nest.
    pub fn loop_depth(&self) -> usize {
        let loops_here = if let Expr::Reduce(_, loops, _) = self { loops.len() } else { 0 };
        loops_here + self.children().iter().map(Expr::loop_depth).max().unwrap_or(0)
    }

    /// Returns a copy with free indices replaced as `bindings` says. Every reduction gets fresh indices, so that no two
    /// copies of an expression share one. `substitute(&[])` does only that.
    pub fn substitute(&self, bindings: &Bindings) -> Expr {
        match self {
            Expr::Read(access) => Expr::Read(access.substitute(bindings)),
            Expr::Coordinate(form) => Expr::Coordinate(form.substitute(bindings)),
            Expr::Within(constraint) => {
                Expr::Within(Constraint { form: constraint.form.substitute(bindings), ..constraint.clone() })
            }
            Expr::Reduce(reduction, loops, body) => {
                let bound = Loop::indices(loops);
                let fresh: Vec<IndexVar> = bound.iter().map(|index| index.with_sum_facts(index.sum_facts)).collect();
                let renamed = bound.into_iter().zip(fresh.iter().cloned().map(Subscript::Index));
                Expr::reduce(
                    *reduction,
                    &fresh,
                    body.substitute(&renamed.chain(bindings.iter().cloned()).collect::<Vec<_>>()),
                )
            }
            _ => self.map_children(|child| child.substitute(bindings)),
        }
    }
}
