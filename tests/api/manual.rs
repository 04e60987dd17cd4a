//! Runs the examples in the manual, so that they stay right.
//!
//! Each kernel in `docs/language.md` ends with a `// given` line that has its arguments and a `// gives` line that has
//! its results, both in JSON.

use serde_json::Value;
use sparsec::{Element, Kernel, Options, Tensor};

fn shape(array: &Value) -> Vec<usize> {
    array.as_array().map_or_else(Vec::new, |rows| [vec![rows.len()], shape(&rows[0])].concat())
}

fn numbers(array: &Value) -> Vec<f64> {
    array.as_array().map_or_else(|| vec![array.as_f64().unwrap()], |rows| rows.iter().flat_map(numbers).collect())
}

#[test]
fn each_example_gives_what_it_says() {
    let examples: Vec<&str> = include_str!("../../docs/language.md").split("```sparse").skip(1).collect();
    assert!(!examples.is_empty());
    for source in examples.iter().map(|rest| rest.split_once("```").unwrap().0) {
        let [given, gives] = ["// given", "// gives"].map(|marker| {
            serde_json::from_str::<Value>(source.lines().find_map(|line| line.strip_prefix(marker)).unwrap()).unwrap()
        });
        let last_kernel = source.rsplit("kernel ").next().and_then(|rest| rest.split('(').next()).unwrap();
        let kernel = Kernel::compile_with(source, &Options::new().kernel(last_kernel)).unwrap();
        let argument = |param: &sparsec::Parameter| {
            let dense = Tensor::dense(&shape(&given[param.name()]), numbers(&given[param.name()])).unwrap();
            param.convert(&dense).unwrap()
        };
        let arguments: Vec<Tensor> = kernel.parameters().iter().map(argument).collect();
        let results = kernel.call_all(&arguments.iter().collect::<Vec<_>>()).unwrap();
        for (declared, result) in kernel.results().iter().zip(results) {
            let (dense, expected) = (result.to_format("dense").unwrap(), &gives[declared.name()]);
            assert_eq!(dense.shape(), shape(expected), "{source}");
            assert_eq!(dense.to_element(Element::F64).unwrap().values::<f64>().unwrap(), numbers(expected), "{source}");
        }
    }
}

#[test]
fn the_tile_program_in_the_manual_runs() {
    let page = include_str!("../../docs/tiles.md");
    let text = page.split("```sir\n").nth(1).and_then(|rest| rest.split("```").next()).expect("the page has a program");
    let program = sparsec_accelerators::TileProgram::parse(text).unwrap();
    let (kind, name, changes) = program.machine().unwrap();
    let machine = sparsec_accelerators::simulator::MachineDescription::load(kind, Some(name), &changes).unwrap();
    let settings =
        sparsec_compiler::CompileSettings { simulator: Some(std::sync::Arc::new(machine)), ..Default::default() };
    let kernel = program.into_kernel(&settings).unwrap();
    let values: Vec<f32> = (0..16u8).map(f32::from).collect();
    let x = sparsec_runtime::Tensor::dense(&[2, 8], sparsec_runtime::Buffer::borrowed(&values)).unwrap();
    assert_eq!(
        sparsec_accelerators::simulate(&kernel, &[&x]).unwrap().results[0].values().as_slice(),
        Some(&values[..])
    );
}
