//! A machine as a table of keys and values, which lets users vary it. The table starts as one of the bundled machines,
//! and is changed by a TOML file and then by `KEY=VALUE` settings. Each change is checked against the key's type and
//! range.

use std::ops::RangeInclusive;
use std::path::Path;

use sparsec_dialects::{Dataflow, Scalar, closest};
use sparsec_runtime::{Error, Result};
use toml::{Table, Value};

/// A kind of machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Accelerator {
    #[default]
    Ipu,
    SparseCore,
    Flexagon,
}

/// Keys of a machine, each with a new value.
pub type Changes = Vec<(String, String)>;

/// The kind, the name and the TOML text of each bundled machine. The first of each kind is the default.
const BUNDLED: &[(Accelerator, &str, &str)] = &[
    (Accelerator::Ipu, "bow", include_str!("../../../machines/bow.toml")),
    (Accelerator::Ipu, "gc200", include_str!("../../../machines/gc200.toml")),
    (Accelerator::SparseCore, "v5p", include_str!("../../../machines/v5p.toml")),
    (Accelerator::SparseCore, "v6e", include_str!("../../../machines/v6e.toml")),
    (Accelerator::SparseCore, "7x", include_str!("../../../machines/7x.toml")),
    (Accelerator::Flexagon, "flexagon", include_str!("../../../machines/flexagon.toml")),
    (Accelerator::Flexagon, "reference", include_str!("../../../machines/reference.toml")),
];

impl Accelerator {
    pub fn name(self) -> &'static str {
        match self {
            Accelerator::Ipu => "ipu",
            Accelerator::SparseCore => "sparsecore",
            Accelerator::Flexagon => "flexagon",
        }
    }

    /// The kind of the bundled machine with this name.
    pub fn of_machine(name: &str) -> Option<Accelerator> {
        BUNDLED.iter().find(|&&(_, machine, _)| machine == name).map(|&(accelerator, ..)| accelerator)
    }

    /// The name and the TOML text of each bundled machine of this kind.
    fn machines(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        BUNDLED.iter().filter(move |&&(accelerator, ..)| accelerator == self).map(|&(_, name, text)| (name, text))
    }
}

#[derive(Clone, Debug, Default)]
pub struct MachineSettings {
    pub accelerator: Accelerator,
    /// The name of the bundled machine, or the stem of the user's file.
    pub name: String,
    /// The name of the bundled machine that the settings start from.
    pub base: String,
    pub(super) values: Table,
    /// The keys that the user has changed from the base machine's values.
    changed: Vec<String>,
}

/// The range that a numeric key may take. Outside it a simulation would divide by zero, overflow or exhaust the host.
fn allowed_range(key: &str) -> RangeInclusive<f64> {
    match key {
        "max_density" => 0.0..=1.0,
        "planner_share" => 0.0001..=1.0,
        "bucket_room" => 1.0..=1e3,
        "workers" | "ways" => 1.0..=64.0,
        "multipliers" => 2.0..=4096.0,
        "dn_bw" | "rn_bw" | "mem_latency" => 1.0..=4096.0,
        "line_bytes" => 16.0..=4096.0,
        "fifo_bytes" => 0.0..=1048576.0,
        "tiles" | "tiles_per_core" | "max_slices" | "max_bands" => 1.0..=65536.0,
        "vector_bytes" | "load_bytes" | "store_bytes" | "accumulator_bytes" | "granule_bytes" => 1.0..=4096.0,
        "tile_memory_kib" | "hbm_gb" | "cache_kib" => 1.0..=1048576.0,
        "hbm_gb_per_s" => 0.001..=1e6,
        _ if ["_ghz", "_bytes", "_per_s", "_slowdown"].iter().any(|unit| key.ends_with(unit)) => 0.001..=1e4,
        _ => 0.0..=1e6,
    }
}

impl MachineSettings {
    /// Reads the keys of a bundled machine or of a `.toml` file, and applies `changes` to them.
    pub(super) fn load(
        accelerator: Accelerator,
        machine: Option<&str>,
        changes: &[(String, String)],
    ) -> Result<MachineSettings> {
        let (default, _) = accelerator.machines().next().expect("each kind has a machine");
        let mut settings = match Path::new(machine.unwrap_or(default)) {
            path if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) => {
                MachineSettings::read(accelerator, path, default).map_err(|error| error.at(path.display()))?
            }
            _ => MachineSettings::bundled(accelerator, machine.unwrap_or(default))?,
        };
        for (key, text) in changes {
            settings.change(key, text.parse().unwrap_or_else(|_| Value::String(text.clone())))?;
        }
        Ok(settings)
    }

    fn bundled(accelerator: Accelerator, name: &str) -> Result<MachineSettings> {
        let Some((_, text)) = accelerator.machines().find(|&(machine, _)| machine == name) else {
            let names: Vec<&str> = accelerator.machines().map(|(machine, _)| machine).collect();
            let (target, names) = (accelerator.name(), names.join("`, `"));
            return Err(Error::data(format!(
                "`{target}` has no machine `{name}`; it has `{names}`, or takes a .toml file"
            )));
        };
        let mut table: Table = text.parse().expect("the tests read every bundled machine");
        let base =
            table.remove("base").map(|base| MachineSettings::bundled(accelerator, base.as_str().unwrap_or_default()));
        let values = base.transpose()?.into_iter().flat_map(|base| base.values).chain(table).collect();
        Ok(MachineSettings { accelerator, name: name.into(), base: name.into(), values, changed: Vec::new() })
    }

    /// Reads a user's file. It changes the bundled machine that its `base` key names, or else `default`.
    fn read(accelerator: Accelerator, path: &Path, default: &str) -> Result<MachineSettings> {
        let mut table: Table =
            std::fs::read_to_string(path)?.parse().map_err(|error| Error::data(format!("{error}")))?;
        let base = table.remove("base").map(|base| base.as_str().map_or_else(|| base.to_string(), String::from));
        let mut settings = MachineSettings::bundled(accelerator, base.as_deref().unwrap_or(default))?;
        table.into_iter().try_for_each(|(key, value)| settings.change(&key, value))?;
        Ok(MachineSettings { name: path.file_stem().unwrap_or_default().to_string_lossy().into(), ..settings })
    }

    fn change(&mut self, key: &str, value: Value) -> Result<()> {
        let Some(old) = self.values.get(key) else {
            let keys = || self.values.keys().map(String::as_str);
            let list_keys = || format!("its keys are {}", keys().collect::<Vec<_>>().join(", "));
            let hint = closest(key, keys()).map_or_else(list_keys, |near| format!("did you mean `{near}`?"));
            return Err(Error::data(format!("the machine `{}` has no key `{key}`; {hint}", self.base)));
        };
        let value = if let (Value::Float(_), Value::Integer(whole)) = (old, &value) {
            Value::Float(*whole as f64)
        } else {
            value
        };
        let number = value.as_float().or(value.as_integer().map(|whole| whole as f64));
        let expected = match key {
            _ if old.is_integer() && !value.is_integer() => Some("a whole number".into()),
            _ if !value.same_type(old) => Some(format!("like {old}")),
            "target" if value != *old => Some(format!("{old}, as the target is")),
            "partials" if !matches!(value.as_str().and_then(Scalar::from_name), Some(Scalar::F16 | Scalar::F32)) => {
                Some("f16 or f32".into())
            }
            "dataflow" if !value.as_str().is_some_and(|name| name == "auto" || Dataflow::from_name(name).is_some()) => {
                Some("inner, outer, gustavson or auto".into())
            }
            "multipliers" if value.as_integer().is_some_and(|count| count.count_ones() != 1) => {
                Some("a power of two".into())
            }
            _ => number
                .filter(|number| !allowed_range(key).contains(number))
                .map(|_| format!("from {} to {}", allowed_range(key).start(), allowed_range(key).end())),
        };
        if let Some(expected) = expected {
            return Err(Error::data(format!("`{key}` must be {expected}, not {value}")));
        }
        if value != *old && !self.changed.iter().any(|changed| changed == key) {
            self.changed.push(key.into());
        }
        self.values.insert(key.into(), value);
        Ok(())
    }

    /// Every key, with its value as text.
    pub fn all(&self) -> Vec<(String, String)> {
        self.values.iter().map(|(key, value)| (key.clone(), to_text(value))).collect()
    }

    /// The keys and values that must be set on the base machine to get this one.
    pub fn changes(&self) -> impl Iterator<Item = (&str, String)> {
        self.changed.iter().map(|key| (key.as_str(), to_text(&self.values[key])))
    }
}

fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
