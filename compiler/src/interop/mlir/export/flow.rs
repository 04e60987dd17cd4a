//! Exports a kernel that has loops. Each section becomes a private function, and the flow a function that calls them
//! from `scf.while` and `scf.for`.

use rustc_hash::FxHashMap;
use sparsec_dialects::{Diagnostic, Dim, Function, Span};
use sparsec_runtime::exec::flow::{Action, Flow, Repetition, SectionCall, Slot, Trips};

use super::writer::MlirWriter;
use super::{ExportedText, export_function, size_arguments, write_function};
use crate::interop::mlir::types::symbol;
use crate::tensor::Program;

/// `kernel` has the signature, and `sections` the functions that `flow` calls.
pub fn export_flow(kernel: &Function, flow: &Flow, sections: &[Function]) -> Result<String, Diagnostic> {
    let (mut writer, mut exported) = (MlirWriter::default(), FxHashMap::default());
    // A push only saves time, so the pull stands for both.
    for call in needed_calls(flow, kernel.location)? {
        exported.insert(call.section, export_function(&sections[call.section], &mut writer)?);
    }
    let main = write_function(kernel, &Program::read(kernel)?, &mut writer, |writer, lowered| {
        let argument = |(slot, param): (usize, &crate::tensor::TensorVar)| {
            (slot, (format!("%arg{slot}"), writer.tensor_type(&param.ty)))
        };
        let slots = lowered.params.iter().enumerate().map(argument).collect();
        // Sizes are read ahead of the loops, so that every region can use them.
        let names = Vec::from_iter(
            exported
                .keys()
                .flat_map(|&section| size_arguments(&sections[section]))
                .collect::<std::collections::BTreeSet<_>>(),
        );
        let sizes = names.into_iter().map(|name| (name.to_string(), writer.size(&Dim::Named(name)).name)).collect();
        let mut flow_writer = FlowWriter { writer, sections, exported: &exported, slots, sizes, depth: 0, count: 0 };
        flow_writer.actions(&flow.actions);
        Ok(flow.results.iter().map(|slot| flow_writer.slots[slot].0.clone()).collect())
    })?;
    let called = (0..sections.len()).filter_map(|section| exported.get(&section));
    let private: String = called.map(|section| section.text.replacen("func.func", "func.func private", 1)).collect();
    Ok(format!("{}{}{}{private}", main.header, writer.aliases(), main.text))
}

fn needed_calls(flow: &Flow, location: Span) -> Result<Vec<&SectionCall>, Diagnostic> {
    let (mut calls, mut refused) = (Vec::new(), None);
    for action in &flow.actions {
        action.walk(&mut |action| match action {
            Action::Call(call) | Action::PushOrPull { pull: call, .. } => calls.push(call),
            Action::Rank(_) => refused = Some("`top_k`, `argmax` or `argmin`"),
            Action::Nonzero { .. } => refused = Some("`compress` or `nonzero`"),
            Action::Repeat(_) | Action::Release(_) => {}
        });
    }
    refused.map_or(Ok(calls), |what| Err(Diagnostic::unsupported(location, format!("MLIR cannot express {what}"))))
}

struct FlowWriter<'a> {
    writer: &'a mut MlirWriter,
    sections: &'a [Function],
    exported: &'a FxHashMap<usize, ExportedText>,
    /// The name and the type of the value in each slot.
    slots: FxHashMap<Slot, (String, String)>,
    sizes: FxHashMap<String, String>,
    depth: usize,
    count: usize,
}

impl FlowWriter<'_> {
    fn line(&mut self, text: String) {
        self.writer.line(format!("{}{text}", "  ".repeat(self.depth)));
    }

    fn fresh(&mut self) -> String {
        self.count += 1;
        format!("%s{}", self.count)
    }

    fn op(&mut self, text: String) -> String {
        let name = self.fresh();
        self.line(format!("{name} = {text}"));
        name
    }

    /// Gives each of `slots` a new name and one of `types`. Returns the names.
    fn rename(&mut self, slots: &[Slot], types: &[String]) -> Vec<String> {
        let names = Vec::from_iter(slots.iter().map(|_| self.fresh()));
        self.slots.extend(slots.iter().copied().zip(names.iter().cloned().zip(types.iter().cloned())));
        names
    }

    fn names(&self, slots: impl IntoIterator<Item = Slot>) -> Vec<String> {
        slots.into_iter().map(|slot| self.slots[&slot].0.clone()).collect()
    }

    fn scalar(&mut self, slot: Slot) -> String {
        let (name, ty) = self.slots[&slot].clone();
        self.op(format!("tensor.extract {name}[] : {ty}"))
    }

    fn actions(&mut self, actions: &[Action]) {
        for action in actions {
            match action {
                Action::Call(call) | Action::PushOrPull { pull: call, .. } => self.call(call),
                Action::Repeat(repetition) => self.repeat(repetition),
                _ => {}
            }
        }
    }

    fn call(&mut self, call: &SectionCall) {
        let (function, [params, results]) = (&self.sections[call.section], &self.exported[&call.section].types);
        let (mut arguments, mut types) = (self.names(call.inputs.iter().copied()), params.clone());
        for name in size_arguments(function) {
            arguments.push(self.sizes[&*name].clone());
            types.push("index".into());
        }
        let (names, [arguments, types, results_text]) =
            (self.rename(&call.outputs, results), [&arguments, &types, results].map(|list| list.join(", ")));
        self.line(format!(
            "{}func.call {}({arguments}) : ({types}) -> ({results_text})",
            assigned(&names),
            symbol(&function.name)
        ));
    }

    fn repeat(&mut self, Repetition { trips, carried, body }: &Repetition) {
        let current = Vec::from_iter(carried.iter().map(|value| value.current));
        let (initial, types): (Vec<_>, Vec<_>) = carried.iter().map(|value| self.slots[&value.initial].clone()).unzip();
        let (results, type_list) = (Vec::from_iter(carried.iter().map(|_| self.fresh())), types.join(", "));
        let arguments = self.rename(&current, &types);
        let bindings =
            Vec::from_iter(arguments.iter().zip(&initial).map(|(argument, value)| format!("{argument} = {value}")))
                .join(", ");
        match *trips {
            Trips::While(condition) => {
                self.line(format!("{}scf.while ({bindings}) : ({type_list}) -> ({type_list}) {{", assigned(&results)));
                self.depth += 1;
                let goes_on = self.scalar(condition);
                self.line(format!("scf.condition({goes_on}) {} : {type_list}", arguments.join(", ")));
                self.depth -= 1;
                let declared =
                    self.rename(&current, &types).into_iter().zip(&types).map(|(name, ty)| format!("{name}: {ty}"));
                self.line("} do {".into());
                self.line(format!("^body({}):", Vec::from_iter(declared).join(", ")));
                self.depth += 1;
            }
            Trips::Counted { bounds, counter } => {
                let ([first, end], one, number) =
                    (bounds.map(|bound| self.scalar(bound)), self.op("arith.constant 1 : i64".into()), self.fresh());
                let carrying =
                    if carried.is_empty() { String::new() } else { format!(" iter_args({bindings}) -> ({type_list})") };
                self.line(format!(
                    "{}scf.for {number} = {first} to {end} step {one}{carrying} : i64 {{",
                    assigned(&results)
                ));
                self.depth += 1;
                if let Some(counter) = counter {
                    let tensor = self.op(format!("tensor.from_elements {number} : tensor<i64>"));
                    self.slots.insert(counter, (tensor, "tensor<i64>".into()));
                }
            }
        }
        self.actions(body);
        let next = self.names(carried.iter().map(|value| value.next)).join(", ");
        self.line(if carried.is_empty() { "scf.yield".into() } else { format!("scf.yield {next} : {type_list}") });
        self.depth -= 1;
        self.line("}".into());
        self.slots.extend(current.into_iter().zip(results.into_iter().zip(types)));
    }
}

fn assigned(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!("{} = ", names.join(", ")) }
}
