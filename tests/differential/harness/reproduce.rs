//! Writes a failing case as a kernel file and input files, so that the `sparsec` command can reproduce it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sparsec_accelerators::simulated_machine;
use sparsec_compiler::CompileSettings;
use sparsec_compiler::backend::Backend;
use sparsec_runtime::io::files;

use super::{Symptom, catch_panics, tensors};
use crate::model::{Case, ElementKind, Id, points};
use crate::reference::{Expected, Presence, Table};

/// Returns the path of the `.sparse` file, whose comments hold the fault and the command line.
pub fn write(
    seed: u64,
    name: &str,
    settings: &CompileSettings,
    case: &Case,
    expected: &Expected,
    fault: &str,
) -> io::Result<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("differential/{name}-{seed}"));
    fs::create_dir_all(&folder)?;
    let target = match settings.backend {
        Some(Backend::Interpreter) => "interp",
        Some(Backend::Llvm) => "llvm",
        _ => "cranelift",
    };
    let mut command =
        format!("sparsec run kernel.sparse --target {target} --threads {}", settings.threads.unwrap_or(1));
    if let Some(machine) = simulated_machine(settings.simulator.as_deref()) {
        let changes: String = machine.settings.changes().map(|(key, value)| format!(" --set {key}={value}")).collect();
        command = format!("sparsec run kernel.sparse --target {}{changes}", machine.settings.accelerator.name());
    }
    let mut notes = vec![fault.to_string()];
    for (dimension, size) in case.caller_sizes() {
        command += &format!(" --dim {dimension}={size}");
    }
    for (tensor, table) in case.inputs().into_iter().zip(&expected.inputs) {
        let file = file_name(case, tensor, "");
        let written = catch_panics(|| {
            let argument = tensors::argument(case, tensor).map_err(|message| Symptom::Packing.with_message(message))?;
            let staged = files::stage(&folder.join(&file), &argument);
            staged.and_then(|staged| staged.commit()).map_err(|error| Symptom::Packing.with_message(error))
        });
        notes.extend(written.err().map(|fault| format!("{file} could not be written: {}", fault.message)));
        notes.push(format!("t{tensor} holds {}", listing(table)));
        command += &format!(" t{tensor}={file}");
    }
    for (tensor, table) in case.outputs().into_iter().zip(expected.outputs.iter().flatten()) {
        notes.push(format!("t{tensor} should become {}", listing(table)));
        command += &format!(" -o t{tensor}={}", file_name(case, tensor, "-result"));
    }
    if settings.machine.is_some() || settings.skips_planning {
        notes.push("The test also changed the machine or the planner, which the command cannot do.".into());
    }
    notes.extend([format!("SPARSEC_SEEDS={seed}..{} cargo test --workspace --test differential", seed + 1), command]);
    let comments: String = notes.iter().flat_map(|note| note.lines()).map(|line| format!("// {line}\n")).collect();
    let path = folder.join("kernel.sparse");
    fs::write(&path, comments + &case.source().unwrap_or_default())?;
    Ok(path)
}

fn file_name(case: &Case, tensor: Id, suffix: &str) -> String {
    let declared = &case.tensors[tensor];
    let extension = match declared.element.kind() {
        _ if declared.format.is_dense() => "npy",
        ElementKind::Complex if declared.dimensions.len() == 2 => "mtx",
        _ => "tns",
    };
    format!("t{tensor}{suffix}.{extension}")
}

/// The first 24 of a table's entries, as text.
fn listing(table: &Table) -> String {
    let stored = points(&table.shape).zip(&table.cells).filter(|(_, cell)| cell.presence != Presence::Absent);
    let entries: Vec<String> = stored.map(|(point, cell)| format!("{point:?} {}", cell.value)).collect();
    let ellipsis = if entries.len() > 24 { ", ..." } else { "" };
    format!("{{{}{ellipsis}}}", entries[..entries.len().min(24)].join(", "))
}
