//! Prints a scheduled statement as indented pseudo-code, which is easier to read than its `loops = [...]` attribute.
//! `explain/mod.rs` has an example.

use sparsec_dialects::{Assembly, LARGEST_SPREAD, LoopRole, MathFunction, Predicate, Reduction, WorkspaceKind};

use crate::planner::schedule::loops::{all_loops, is_determined};
use crate::tensor::{Access, Affine, Expr, IndexVar, Loop, Operator, Statement, Subscript, Term};

pub fn write(statement: &Statement) -> String {
    let mut writer = PseudocodeWriter::default();
    let (ordered, levels) = statement.ordered_prefix();
    let has_workspace =
        statement.is_assembled() && levels < statement.result.ty.encoding.depth() && !statement.solves_in_order();
    writer.loops(&statement.loops, &statement.body);
    let (value, target) = (writer.expr(&statement.body), writer.access(&statement.target()));
    let operator = if statement.accumulates() { compound_assignment(statement.reduction) } else { "=" };
    let store_remark = match statement.assembly {
        _ if statement.is_streaming => "  // past the caches",
        _ if let Some(recurrence) = &statement.recurrence => {
            match (recurrence.axis < statement.indices.len(), recurrence.is_reversed) {
                (true, false) => "  // in place, in order",
                (true, true) => "  // in place, in reverse order",
                (false, false) => "  // added in place, with the sum's loop outermost",
                (false, true) => "  // added in place, with the sum's loop outermost and reversed",
            }
        }
        _ if !statement.is_assembled() => "",
        _ if !has_workspace => "  // appended",
        Assembly::Collected => "  // at its place in a pattern that is first collected in shared memory",
        Assembly::Counted => "  // counted on a first run of these loops, and placed on a second",
        Assembly::Workspace(WorkspaceKind::Bitmap(_) | WorkspaceKind::Bytemap(_)) => {
            "  // in a dense workspace with a bitmap"
        }
        Assembly::Workspace(WorkspaceKind::List) => "  // in a list",
        Assembly::Workspace(_) => "  // in a hash table",
    };
    writer.line(&format!("{target} {operator} {value}{store_remark}"));
    if has_workspace && matches!(statement.assembly, Assembly::Workspace(_)) {
        writer.depth = statement.loops[..ordered].iter().filter(|scheduled| !scheduled.role.is_a_hint()).count();
        writer.line("append the workspace's entries in order");
    }
    if statement.threaded_reduction().is_some() {
        writer.depth = 0;
        writer.line("combine the shares' partial results in order");
    }
    writer.text
}

fn compound_assignment(reduction: Reduction) -> &'static str {
    match reduction {
        Reduction::Sum => "+=",
        Reduction::Prod => "*=",
        Reduction::Min => "min=",
        Reduction::Max => "max=",
        Reduction::Any => "|=",
        Reduction::All => "&=",
    }
}

/// Gives indices distinct names. Where several share a name, all but the first get a number: `k`, `k2`, `k3`.
#[derive(Default)]
pub struct IndexNames(Vec<IndexVar>);

impl IndexNames {
    pub fn of_statement(statement: &Statement) -> IndexNames {
        let mut names = IndexNames::default();
        all_loops(statement).iter().for_each(|scheduled| _ = names.of(&scheduled.index));
        names
    }

    pub fn of(&mut self, index: &IndexVar) -> String {
        if !self.0.contains(index) {
            self.0.push(index.clone());
        }
        match self.0.iter().take_while(|known| *known != index).filter(|known| known.name == index.name).count() {
            0 => index.name.to_string(),
            earlier => format!("{}{}", index.name, earlier + 1),
        }
    }
}

#[derive(Default)]
struct PseudocodeWriter {
    text: String,
    depth: usize,
    names: IndexNames,
    /// The indices that the loops written so far have bound.
    bound: Vec<IndexVar>,
    /// How many reductions have been written. Their totals are named `t1`, `t2` and so on.
    sums: usize,
}

impl PseudocodeWriter {
    fn line(&mut self, line: &str) {
        self.text += &format!("{}{line}\n", "  ".repeat(self.depth + 1));
    }

    /// Writes a line for each of `loops`, and indents what follows. A hint such as a prefetch becomes a remark on the
    /// next loop.
    fn loops(&mut self, loops: &[Loop], body: &Expr) {
        let mut remarks = String::new();
        for Loop { index, role } in loops {
            let name = self.names.of(index);
            let remark = match *role {
                LoopRole::Prefetch { distance } => format!(", prefetching {distance} ahead"),
                LoopRole::Readahead { distance } => format!(", reading {distance} entries ahead"),
                LoopRole::Spread { threads: LARGEST_SPREAD } => ", spread over the GPU".into(),
                LoopRole::Spread { threads } => format!(", spread {threads} ways"),
                LoopRole::Sweep { size: Some(size) } => {
                    format!(", in one sweep with what follows, by blocks of {size}")
                }
                LoopRole::Sweep { size: None } => ", in one sweep with the step before".into(),
                LoopRole::Filter => ", skipping empty rows by a bit mask".into(),
                LoopRole::Stage => ", through shared memory".into(),
                LoopRole::Join => ", in the same launch as the step before".into(),
                LoopRole::Mma(tile) => format!(", on the tensor cores in tiles of {} x {}", tile.rows, tile.columns),
                _ => String::new(),
            };
            remarks += &remark;
            let line = match *role {
                LoopRole::Thread { tasks } => format!("for each of {tasks} shares of {name}, on threads"),
                LoopRole::Block { size } => {
                    format!("for each block of {size} of {name}{}", std::mem::take(&mut remarks))
                }
                LoopRole::Balance { share } => {
                    format!("for each share of {share} rows and entries{}", std::mem::take(&mut remarks))
                }
                LoopRole::Visit { .. } if is_determined(&body.required_constraints(), index, &self.bound) => {
                    format!("solve for {name}")
                }
                LoopRole::Visit { lanes, unroll } => {
                    let is_stepped = |access: &&Access| access.steps_through(index);
                    let mut stepped_operands: Vec<&str> =
                        body.accesses().into_iter().filter(is_stepped).map(|access| &*access.tensor.name).collect();
                    stepped_operands.dedup();
                    let range = if stepped_operands.is_empty() {
                        format!("0..{}", index.size)
                    } else {
                        stepped_operands.join(", ")
                    };
                    let shape = match (lanes, unroll) {
                        (1, 1) => String::new(),
                        (1, _) => format!(", {unroll} at a time"),
                        _ => format!(", {unroll} x {lanes} lanes at a time"),
                    };
                    format!("for {name} in {range}{shape}{}", std::mem::take(&mut remarks))
                }
                _ => continue,
            };
            self.bound.extend(matches!(role, LoopRole::Visit { .. }).then(|| index.clone()));
            self.line(&line);
            self.depth += 1;
        }
    }

    /// Writes the loops of each reduction in `expr`, and returns the text of `expr` with the totals' names in their
    /// place.
    fn expr(&mut self, expr: &Expr) -> String {
        match expr {
            Expr::Read(access) => self.access(access),
            Expr::Literal(number, _) => number.to_string(),
            Expr::Coordinate(form) => self.affine(form),
            Expr::Within(constraint) if constraint.is_equation() => format!("({} == 0)", self.affine(&constraint.form)),
            Expr::Within(constraint) => format!("({} in 0..{})", self.affine(&constraint.form), constraint.size),
            Expr::Reduce(reduction, loops, body) => {
                self.sums += 1;
                let (total, depth, bound) = (format!("t{}", self.sums), self.depth, self.bound.len());
                self.line(&format!("{total} = {}", reduction.identity(body.element())));
                self.loops(loops, body);
                let term = self.expr(body);
                self.line(&format!("{total} {} {term}", compound_assignment(*reduction)));
                self.depth = depth;
                self.bound.truncate(bound);
                total
            }
            Expr::Apply(operator, operands) => {
                let mut texts: Vec<String> = operands.iter().map(|operand| self.expr(operand)).collect();
                let symbol = match notation(*operator) {
                    Notation::Infix(symbol) => symbol,
                    Notation::Function(name) => return format!("{name}({})", texts.join(", ")),
                };
                for (position, (text, operand)) in texts.iter_mut().zip(operands).enumerate() {
                    if let Expr::Apply(inner, _) = operand
                        && matches!(notation(*inner), Notation::Infix(_))
                        && (inner != operator || position > 0)
                    {
                        *text = format!("({text})");
                    }
                }
                texts.join(&format!(" {symbol} "))
            }
        }
    }

    fn access(&mut self, access: &Access) -> String {
        let subscripts: Vec<String> =
            access.subscripts.iter().map(|subscript: &Subscript| self.affine(&subscript.to_affine())).collect();
        if subscripts.is_empty() {
            access.tensor.name.to_string()
        } else {
            format!("{}[{}]", access.tensor.name, subscripts.join(", "))
        }
    }

    fn affine(&mut self, form: &Affine) -> String {
        let term = |(weight, term): &(i64, Term)| {
            let term = match term {
                Term::Index(index) => self.names.of(index),
                Term::Gather(gather) => self.access(&gather.access),
                Term::Size(size) => size.to_string(),
            };
            match weight {
                1 => term,
                -1 => format!("-{term}"),
                _ => format!("{weight} * {term}"),
            }
        };
        let offset = (form.offset != 0 || form.terms.is_empty()).then(|| form.offset.to_string());
        form.terms.iter().map(term).chain(offset).collect::<Vec<_>>().join(" + ").replace("+ -", "- ")
    }
}

/// The name of `function` in the `.sparse` language. A function that only MLIR has keeps its MLIR name.
fn function_name(function: MathFunction) -> &'static str {
    match function {
        MathFunction::RoundEven => "rint",
        MathFunction::Remainder => "fmod",
        MathFunction::FloorQuotient => "floordiv",
        MathFunction::And => "bitand",
        MathFunction::Or => "bitor",
        MathFunction::Xor => "bitxor",
        other => other.name(),
    }
}

enum Notation {
    Infix(&'static str),
    Function(String),
}

fn notation(operator: Operator) -> Notation {
    use Notation::{Function, Infix};
    match operator {
        Operator::ADD => Infix("+"),
        Operator::SUB => Infix("-"),
        Operator::MUL => Infix("*"),
        Operator::DIV => Infix("/"),
        Operator::AND => Infix("&&"),
        Operator::OR => Infix("||"),
        Operator::Compare(Predicate::Equal) => Infix("=="),
        Operator::Compare(Predicate::NotEqual) => Infix("!="),
        Operator::Compare(Predicate::Less) => Infix("<"),
        Operator::Compare(Predicate::LessOrEqual) => Infix("<="),
        Operator::WHERE => Function("where".into()),
        Operator::NEG => Function("-".into()),
        Operator::Arith(opcode) => Function(opcode.name().trim_start_matches("arith.").into()),
        Operator::Call(function) => Function(function_name(function).into()),
        Operator::Cast(to) => Function(to.to_string()),
        Operator::Without(number) => Function(format!("unless_{number}")),
        Operator::Otherwise(number) => Function(format!("or_else_{number}")),
        Operator::Stored => Function("stored".into()),
        Operator::Everywhere => Function("dense".into()),
    }
}

/// One `term` of `statement` on one line, with the names that [`write`] gives its indices.
pub fn write_term(statement: &Statement, term: &Expr) -> String {
    PseudocodeWriter { names: IndexNames::of_statement(statement), ..PseudocodeWriter::default() }.expr(term)
}
