//! Writes a case as one line of JSON, with its inputs and its expected results, so that other tools can run it.

use serde_json::{Map, Value as Json, json};

use crate::model::{Case, Element, ElementKind, points};
use crate::reference::{Expected, Presence, Table, Value};

/// Returns `None` if the JSON form cannot express the case: if it is hypersparse, needs sizes from the caller, or has a
/// value that the language leaves open.
pub fn case_line(seed: u64, case: &Case, expected: &Expected) -> Option<String> {
    if case.is_hypersparse || !case.caller_sizes().is_empty() {
        return None;
    }
    let mut inputs = Map::new();
    for (tensor, table) in case.inputs().into_iter().zip(&expected.inputs) {
        inputs.insert(format!("t{tensor}"), input(table, case.tensors[tensor].format.is_dense())?);
    }
    let mut line = json!({ "name": format!("generated-{seed}"), "kernel": case.source()?, "inputs": inputs });
    let Some(outputs) = &expected.outputs else {
        line["error"] = "width|non-zeros".into();
        return Some(line.to_string());
    };
    for (tensor, table) in case.outputs().into_iter().zip(outputs) {
        let format = &case.tensors[tensor].format;
        line["expected"][format!("t{tensor}")] = output(table, !format.is_dense() && format.fill_value == 0.0)?;
    }
    Some(line.to_string())
}

/// The NumPy name of `element`. NumPy has no `bf16`, so that is widened to `float32`.
fn dtype(element: Element) -> String {
    let name = element.name();
    match element.kind() {
        _ if element == Element::Bf16 => "float32".into(),
        ElementKind::Bool => name,
        ElementKind::Integer => format!("{}{}", if element.is_unsigned() { "uint" } else { "int" }, &name[1..]),
        ElementKind::Float => format!("float{}", &name[1..]),
        ElementKind::Complex => format!("complex{}", &name[1..]),
    }
}

fn number(value: Value) -> Option<Json> {
    Some(match value {
        Value::Integer(value) => i64::try_from(value).map_or(json!(value as u64), |value| json!(value)),
        Value::Float(float) if float.im != 0.0 => json!(format!("{}{:+}j", float.re, float.im)),
        Value::Float(float) if float.is_finite() => json!(float.re),
        Value::Float(float) => json!(float.re.to_string().to_lowercase()),
        Value::Unknown => return None,
    })
}

fn dense(table: &Table) -> Option<Json> {
    let values: Vec<Json> = table.cells.iter().map(|cell| number(cell.value)).collect::<Option<_>>()?;
    Some(json!({ "dtype": dtype(table.element), "shape": table.shape, "dense": values }))
}

fn input(table: &Table, is_dense: bool) -> Option<Json> {
    if is_dense {
        return dense(table);
    }
    let stored = points(&table.shape).zip(&table.cells).filter(|(_, cell)| cell.presence == Presence::Present);
    let entries = stored.map(|(point, cell)| Some((point, number(cell.value)?)));
    let (coords, values): (Vec<_>, Vec<_>) = entries.collect::<Option<_>>()?;
    let listed = json!({ "dtype": dtype(table.element), "shape": table.shape, "coords": coords, "values": values });
    (table.element.kind() != ElementKind::Complex).then_some(listed)
}

fn output(table: &Table, lists_entries: bool) -> Option<Json> {
    let mut json = dense(table)?;
    let floats = table.cells.iter().filter_map(|cell| cell.value.float());
    json["tolerance"] = floats.map(|float| float.error / (1.0 + float.modulus())).fold(1e-12, f64::max).into();
    let count = |presence| table.cells.iter().filter(|cell| cell.presence == presence).count();
    if lists_entries && table.element.kind() != ElementKind::Complex && count(Presence::Optional) == 0 {
        json["stored"] = count(Presence::Present).into();
    }
    Some(json)
}
