//! Generates whole programs: variables, loops and scans, around statements of every other kind.

use super::{Generator, Style};
use crate::model::{
    Case, Dimension, Element, ElementKind, Entry, Expr, Format, GatherMode, Id, Loop, Notation, Op, Reduction, Role,
    Scan, Statement, Subscript, plain,
};
use crate::reference::{self, Expected};

/// The deepest nest of loops.
const MAX_DEPTH: usize = 3;

impl Generator {
    pub(super) fn flow(mut self) -> Option<(Case, Expected)> {
        for _ in 0..self.between(1, 3) {
            self.add_step();
        }
        for variable in self.variables() {
            self.attempt(|this| this.deliver(variable));
        }
        let expected = reference::expected(&self.case)?;
        let is_new = |statement: &Statement| {
            matches!(statement.value, Expr::Call(..))
                || statement.scan.is_some()
                || statement.slice.is_some()
                || !statement.within.is_empty()
        };
        self.case.statements.iter().any(is_new).then_some((self.case, expected))
    }

    /// Keeps the first of a few tries at `add` that the evaluator accepts. Returns whether there was one.
    fn attempt(&mut self, add: impl Fn(&mut Generator)) -> bool {
        let (case, hidden, within) = (self.case.clone(), self.hidden.clone(), self.within.clone());
        (0..8).any(|_| {
            add(self);
            self.unread = None;
            let is_valid = self.case.source().is_some() && reference::infer_sizes(&mut self.case).is_some();
            if !is_valid {
                (self.case, self.hidden, self.within) = (case.clone(), hidden.clone(), within.clone());
            }
            is_valid
        })
    }

    fn add_step(&mut self) {
        let in_loop = u32::from(!self.within.is_empty());
        let loops = [9, 3, 1, 0][self.within.len().min(MAX_DEPTH)];
        let add: fn(&mut Generator) =
            match self.weighted(&[(loops, 0), (14, 1), (3, 2), (3, 3), (1 + in_loop, 4), (2 + 14 * in_loop, 5)]) {
                0 => return self.add_loop(),
                1 => Generator::add_function_statement,
                2 => Generator::add_scan,
                3 => Generator::add_slice_assignment,
                4 => Generator::add_variable,
                _ => Generator::add_update,
            };
        self.attempt(add);
    }

    /// The variables in scope.
    pub(super) fn variables(&self) -> Vec<Id> {
        let all = self.case.with_roles(&[Role::Var, Role::UntypedVar]);
        all.into_iter().filter(|&variable| self.can_read(variable)).collect()
    }

    /// A variable or an output, if there is one.
    pub(super) fn assignable(&mut self) -> Option<Id> {
        let mut all = [self.variables(), self.case.outputs()].concat();
        all.retain(|&tensor| self.can_read(tensor));
        (!all.is_empty()).then(|| self.pick(&all))
    }

    /// Adds an ordinary statement. In a loop it mostly reads what an earlier iteration has assigned.
    fn add_update(&mut self) {
        let Some(target) = self.assignable().filter(|_| self.chance(0.75)) else { return self.add_output_statement() };
        let axes = self.indices_of(target);
        let update = self.update_operator();
        self.unread = if self.chance(0.6) { Some(target) } else { self.assignable() };
        if self.chance(0.25) {
            // Half of these read nothing that the loop changes, and so can be moved out of it.
            let unread = if self.chance(0.5) { self.unread.take() } else { None };
            let named = self.declare(Role::Let, self.element, self.dimensions_of(&axes), Format::dense(axes.len()));
            self.assign(named, plain(&axes), None);
            self.unread = Some(named);
            if let Some(other) = unread.filter(|&other| other == target) {
                let op = self.combining_op(target);
                return self.push_plain(target, &axes, op.of([named, other].map(|it| Expr::Read(it, plain(&axes)))));
            }
        }
        let (place, update) = if !axes.is_empty() && self.chance(0.2) {
            self.partial_place(&axes, update)
        } else {
            (plain(&axes), update)
        };
        self.assign(target, place, update);
    }

    /// An operation that combines two values for `target`.
    pub(super) fn combining_op(&mut self, target: Id) -> Op {
        match self.case.tensors[target].element.kind() {
            ElementKind::Bool => self.pick(&[Op::And, Op::Or, Op::NotEqual]),
            ElementKind::Complex => self.pick(&[Op::Add, Op::Sub, Op::Mul]),
            _ => self.pick(&[Op::Add, Op::Add, Op::Sub, Op::Mul, Op::Min, Op::Max]),
        }
    }

    fn add_variable(&mut self) {
        let axes = self.axes();
        let dimensions = self.dimensions_of(&axes);
        if self.chance(0.3) {
            let names: &[&str] = if axes.len() == 2 { &["dense", "csr", "csc", "dcsr"] } else { &["dense", "csf"] };
            let format = Format::built_in(if axes.is_empty() { "dense" } else { self.pick(names) }, [0, 0], axes.len());
            let source = self.declare(Role::Param, self.element, dimensions.clone(), format.clone());
            let variable = self.declare(Role::UntypedVar, self.element.join(Element::Bool), dimensions, format);
            self.push_plain(variable, &axes, Expr::Read(source, plain(&axes)));
            self.last_statement().notation = self.pick(&[Notation::Indices, Notation::WholeArray]);
        } else {
            let variable = self.output(Role::Var, &axes);
            self.assign(variable, plain(&axes), None);
        }
    }

    /// Copies `variable` to a new result, where a fault in it shows.
    fn deliver(&mut self, variable: Id) {
        let (axes, declared) = (self.indices_of(variable), self.case.tensors[variable].clone());
        let format = if self.chance(0.6) { declared.format } else { self.format(axes.len(), declared.element, 0.3) };
        let result = self.declare(Role::Result, declared.element, declared.dimensions, format);
        self.push_plain(result, &axes, Expr::Read(variable, plain(&axes)));
    }

    fn add_loop(&mut self) {
        for _ in 0..self.between(usize::from(self.within.is_empty()), 2) {
            self.attempt(Generator::add_variable);
        }
        let searches = self.chance(0.2);
        if self.attempt(if searches { Generator::open_search } else { Generator::open_loop }) {
            for _ in 0..self.between(usize::from(!searches), 3) {
                self.add_step();
            }
            self.within.pop();
        }
    }

    fn enter(&mut self, head: Loop) {
        self.within.push(self.case.loops.len());
        self.case.loops.push(head);
    }

    /// A small number, as a literal, an argument, a size or the counter of a loop around this one.
    fn small_integer(&mut self, choices: &[f64]) -> Expr {
        let number = self.pick(choices);
        match (self.between(0, 7), self.counter()) {
            (0..=2, _) => Expr::Read(self.integer_parameter(number), Vec::new()),
            (3, _) => Op::Min.of([self.size(), Expr::Literal(number.abs())]),
            (4 | 5, Some(counter)) => Expr::Read(counter, Vec::new()),
            _ if number < 0.0 => Op::Neg.of([Expr::Literal(-number)]),
            _ => Expr::Literal(number),
        }
    }

    pub(super) fn integer_parameter(&mut self, number: f64) -> Id {
        let element = self.pick(&[Element::I32, Element::I64, Element::I8, Element::U16]);
        let scalar = self.declare(Role::Param, element, Vec::new(), Format::dense(0));
        self.case.tensors[scalar].entries = vec![Entry { at: Vec::new(), re: number, im: 0.0 }];
        scalar
    }

    /// The counter of the innermost `for` around the next statement.
    pub(super) fn counter(&self) -> Option<Id> {
        let counter = |&id: &Id| if let Loop::For { counter, .. } = self.case.loops[id] { Some(counter) } else { None };
        self.within.iter().rev().find_map(counter)
    }

    /// Starts a loop, with one statement in it.
    fn open_loop(&mut self) {
        if self.chance(0.5) {
            let bounds =
                [self.small_integer(&[0.0, 0.0, 0.0, 1.0, -1.0]), self.small_integer(&[0.0, 2.0, 3.0, 3.0, 4.0])];
            let counter = self.declare(Role::Counter, Element::I64, Vec::new(), Format::dense(0));
            self.enter(Loop::For { counter, bounds });
        } else {
            self.unread = self.assignable();
            let test = self.chance(0.6).then(|| self.expression(ElementKind::Bool, &[], 2));
            self.open_while(test);
        }
        self.add_update();
    }

    /// Starts a `while` that goes on as long as `test` holds, up to a few steps.
    fn open_while(&mut self, test: Option<Expr>) {
        let role = self.pick(&[Role::UntypedVar, Role::Result]);
        let element = if role == Role::UntypedVar { Element::I64 } else { Element::I32 };
        let steps = self.declare(role, element, Vec::new(), Format::dense(0));
        self.push_plain(steps, &[], Expr::Literal(0.0));
        let is_early = Op::Less.of([Expr::Read(steps, Vec::new()), self.small_integer(&[0.0, 2.0, 3.0, 3.0, 5.0])]);
        self.enter(Loop::While(test.into_iter().fold(is_early, |is_early, test| Op::And.of([test, is_early]))));
        self.push_plain(steps, &[], Expr::Literal(1.0));
        self.last_statement().update = Some(Op::Add);
    }

    /// Starts a breadth-first search, whose frontier is a vector of `bool`s that begins with one or two vertices.
    fn open_search(&mut self) {
        let size = self.pick(&[5, 9, 24, 40]);
        let vertices = self.add_dimension(Dimension::Named(size));
        let [from, to] = [vertices; 2].map(|dimension| self.index_over(dimension));
        let start = self.declare(Role::Param, Element::Bool, vec![vertices], Format::dense(1));
        let sources = (0..self.between(1, 2)).map(|nth| Entry { at: vec![nth * (size - 1)], re: 1.0, im: 0.0 });
        self.case.tensors[start].entries = sources.collect();
        let [frontier, seen] = [Role::Var, Role::Result].map(|role| {
            let format = self.format(1, Element::Bool, 0.7);
            let tensor = self.declare(role, Element::Bool, vec![vertices], format);
            self.push_plain(tensor, &[to], Expr::Read(start, plain(&[to])));
            move |index| (tensor, Expr::Read(tensor, plain(&[index])))
        });
        let order = self.pick(&[[from, to], [to, from]]);
        let edges = self.plain_read(self.element.kind(), &order);
        self.open_while(Some(Reduction::Any.over([to], frontier(to).1)));
        if self.element != Element::Bool && self.chance(0.4) {
            let totals = self.output(Role::Result, &[to]);
            self.push_plain(totals, &[to], Op::Mul.of([frontier(from).1, edges.clone()]));
            self.last_statement().update = Some(Op::Add);
        }
        let reached = Reduction::Any.over([from], Op::And.of([frontier(from).1, edges]));
        let next = if self.chance(0.8) { Op::And.of([Op::Not.of([seen(to).1]), reached]) } else { reached };
        self.push_plain(frontier(to).0, &[to], next);
        self.push_plain(seen(to).0, &[to], Op::Or.of([seen(to).1, frontier(to).1]));
    }

    fn add_scan(&mut self) {
        let target = self.assignable().filter(|_| self.chance(0.5)).unwrap_or_else(|| {
            let (rank, role) = (self.weighted(&[(5, 1), (4, 2), (1, 3)]), self.pick(&[Role::Result, Role::Inout]));
            let axes = self.indices_inside(&[], rank);
            self.declare(role, self.element, self.dimensions_of(&axes), Format::dense(rank))
        });
        let (axes, kind) = (self.indices_of(target), self.case.tensors[target].element.kind());
        if axes.is_empty() {
            return self.add_update();
        }
        // Only the read that is made here follows the rules for reading the target.
        let (axis, hidden) = (self.between(0, axes.len() - 1), self.hidden.len());
        self.hidden.push(target);
        let (index, dimension) = (axes[axis], self.case.indices[axes[axis]]);
        let at = |subscript| {
            Expr::Read(target, [&plain(&axes[..axis])[..], &[subscript], &plain(&axes[axis + 1..])].concat())
        };
        let earlier = match self.between(0, 5) {
            0 | 1 => {
                at(Subscript::Affine { terms: vec![(1, index)], size: None, offset: self.pick(&[-1, -1, 1, -2, 0]) })
            }
            2 if self.style == Style::General => {
                at(self.gather(plain(&[index]), vec![dimension], dimension, GatherMode::Strict))
            }
            _ => {
                let other = self.index_over(dimension);
                let order = self.pick(&[[index, other], [index, other], [other, index]]);
                let (reduction, times) = match kind {
                    ElementKind::Bool => (Reduction::Any, Op::And),
                    _ => self.weighted(&[(5, (Reduction::Sum, Op::Mul)), (1, (Reduction::Max, Op::Add))]),
                };
                reduction.over([other], times.of([self.plain_read(kind, &order), at(Subscript::Index(other))]))
            }
        };
        let (op, depth) = (self.combining_op(target), self.between(0, 2));
        let value = op.of([self.expression(kind, &axes, depth), earlier]);
        self.hidden.truncate(hidden);
        self.push_plain(target, &axes, value);
        self.last_statement().scan = Some(Scan { index, is_reversed: self.chance(0.3) });
        self.last_statement().update = self.chance(0.15).then_some(Op::Add);
    }
}
