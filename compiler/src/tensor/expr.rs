//! Scalar expressions in index notation.

use sparsec_dialects::{Number, Reduction, Scalar};

use super::{Access, Affine, Bindings, Constraint, IndexVar, Indexed, Loop, Operator, Subscript};

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Read(Access),
    Literal(Number, Scalar),
    /// Coordinates and sizes, as a number.
    Coordinate(Affine),
    /// True where the constraint holds, and absent elsewhere.
    Within(Constraint),
    Apply(Operator, Vec<Expr>),
    Reduce(Reduction, Vec<Loop>, Box<Expr>),
}

/// The indices are those that it uses and does not reduce over.
impl Indexed for Expr {
    fn any_index(&self, test: &mut dyn FnMut(&IndexVar) -> bool) -> bool {
        match self {
            Expr::Read(access) => access.any_index(test),
            Expr::Coordinate(form) | Expr::Within(Constraint { form, .. }) => form.any_index(test),
            Expr::Reduce(_, loops, body) => {
                body.any_index(&mut |index| loops.iter().all(|own| own.index != *index) && test(index))
            }
            _ => self.children().iter().any(|child| child.any_index(test)),
        }
    }
}

impl Expr {
    pub fn apply<const N: usize>(operator: Operator, operands: [Expr; N]) -> Expr {
        Expr::Apply(operator, operands.into())
    }

    pub fn literal(number: Number, element: Scalar) -> Expr {
        Expr::Literal(number.cast(element), element)
    }

    /// The product of `factors`, or 1 if there are none.
    pub fn product(factors: impl IntoIterator<Item = Expr>, element: Scalar) -> Expr {
        let product = factors.into_iter().reduce(|left, right| Expr::apply(Operator::times(element), [left, right]));
        product.unwrap_or(Expr::Literal(Number::ONE, element))
    }

    /// The operands of a product, however it is grouped. Anything else is its own only factor.
    pub fn factors(&self) -> Vec<&Expr> {
        if let Expr::Apply(Operator::MUL, operands) = self {
            operands.iter().flat_map(Expr::factors).collect()
        } else {
            vec![self]
        }
    }

    pub fn reduce(reduction: Reduction, indices: &[IndexVar], body: Expr) -> Expr {
        if indices.is_empty() { body } else { Expr::Reduce(reduction, Loop::serial(indices), body.into()) }
    }

    /// The sum over `indices` of `self`, taken only where the `constraints` hold. For `bool`s it is whether any is true.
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

    /// The same operation, on what `map` makes of each operand.
    pub fn map_children(&self, mut map: impl FnMut(&Expr) -> Expr) -> Expr {
        match self {
            Expr::Apply(operator, operands) => Expr::Apply(*operator, operands.iter().map(map).collect()),
            Expr::Reduce(reduction, loops, body) => Expr::Reduce(*reduction, loops.clone(), map(body).into()),
            _ => self.clone(),
        }
    }

    /// The same, with `new` wherever `old` stands.
    pub fn replace(&self, old: &Expr, new: &Expr) -> Expr {
        if self == old { new.clone() } else { self.map_children(|child| child.replace(old, new)) }
    }

    /// Whether `test` holds for this node or any below it.
    pub fn any<'a>(&'a self, test: &mut impl FnMut(&'a Expr) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }

    /// The distinct things that `pick` finds in this node and those below it.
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

    /// The distinct accesses, not counting those inside subscripts.
    pub fn accesses(&self) -> Vec<&Access> {
        self.distinct(|node| if let Expr::Read(access) = node { Some(access) } else { None })
    }

    /// Calls `visit` on each access of this node alone, with how many subscripts it lies inside.
    fn own_accesses<'a>(&'a self, visit: &mut dyn FnMut(&'a Access, usize)) {
        match self {
            Expr::Read(access) => access.walk(0, visit),
            Expr::Coordinate(form) | Expr::Within(Constraint { form, .. }) => {
                form.gathers().for_each(|gather| gather.access.walk(1, visit))
            }
            _ => {}
        }
    }

    /// Calls `visit` on every access, with how many subscripts it lies inside.
    pub fn walk_accesses<'a>(&'a self, visit: &mut dyn FnMut(&'a Access, usize)) {
        self.own_accesses(visit);
        self.children().iter().for_each(|child| child.walk_accesses(visit));
    }

    /// The operations, gathers included.
    pub fn nodes(&self) -> usize {
        let mut own = 1;
        self.own_accesses(&mut |_, depth| own += usize::from(depth > 0));
        own + self.children().iter().map(Expr::nodes).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        let mut deepest = self.children().iter().map(Expr::depth).max().unwrap_or(0);
        self.own_accesses(&mut |_, depth| deepest = deepest.max(depth));
        1 + deepest
    }

    /// The most reduced indices around any one operation.
    pub fn loop_depth(&self) -> usize {
        let own = if let Expr::Reduce(_, loops, _) = self { loops.len() } else { 0 };
        own + self.children().iter().map(Expr::loop_depth).max().unwrap_or(0)
    }

    /// Replaces free indices. Reductions get fresh indices, so that no two copies of an expression share one.
    pub fn substitute(&self, bindings: &Bindings) -> Expr {
        match self {
            Expr::Read(access) => Expr::Read(access.substitute(bindings)),
            Expr::Coordinate(form) => Expr::Coordinate(form.substitute(bindings)),
            Expr::Within(constraint) => {
                Expr::Within(Constraint { form: constraint.form.substitute(bindings), ..constraint.clone() })
            }
            Expr::Reduce(reduction, loops, body) => {
                let old = Loop::indices(loops);
                let fresh: Vec<IndexVar> = old.iter().map(|index| index.summed_as(index.sum_facts)).collect();
                let renamed = old.into_iter().zip(fresh.iter().cloned().map(Subscript::Index));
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
