//! `tune`: times other schedules for one call, and reports the fastest.

use std::sync::Arc;

use serde_json::json;
use sparsec_compiler::{DiskStore, Prepared, Tuning, TuningReport};
use sparsec_runtime::Tensor;
use sparsec_runtime::system::progress::ProgressJob;

use super::arguments::{CommandArguments, MissingArguments};
use super::cli::TuneOptions;
use super::compile::{check_spares_the_source, write_file};
use super::error::{CommandError, CommandResult};
use super::run::dynamic_arguments;
use super::source::SourceFile;
use super::timings::milliseconds;

pub fn tune(TuneOptions { seconds, output, json, kernel: options }: &TuneOptions) -> CommandResult<String> {
    if output.as_ref().is_some_and(|path| path.to_string_lossy().contains('=')) {
        return Err(CommandError::usage(
            "`tune` writes no results; its `-o` takes a file for the schedule, with no `NAME=`",
        ));
    }
    check_spares_the_source(output.as_deref(), options)?;
    let source = SourceFile::read(&options.file)?;
    let kernel =
        Arc::new(source.compile_with_tuning(options, None, Some(Tuning { budget: *seconds, is_forced: true }))?);
    let tensors =
        CommandArguments::read(&source, &kernel, options, MissingArguments::Refused)?.tensors(options.seed, None)?;
    let (arguments, _job) = (Vec::<&Tensor>::from_iter(&tensors), ProgressJob::start("tuning", None));
    Prepared::new(kernel.clone(), &arguments)
        .and_then(|prepared| prepared.call(&dynamic_arguments(&kernel, &arguments), None, &mut drop))
        .map_err(|error| source.error(error))?;
    let TuningReport { winner, trials, store_error } =
        kernel.tuning_reports().pop().filter(|report| !report.trials.is_empty()).ok_or_else(|| {
            CommandError::new(
                "these arguments take a fallback plan, since they are empty, not finite or overflow; tune on others",
            )
        })?;
    output.iter().try_for_each(|path| write_file(winner.to_string().as_bytes(), path).map(drop))?;
    let (planned, best) =
        (trials[0].1, trials.iter().rfind(|(schedule, _)| *schedule == winner).unwrap_or(&trials[0]).1);
    let kept = match (DiskStore::at(options.cache.as_deref()), store_error) {
        (Some(store), Some(cause)) => {
            return Err(CommandError::new(format!(
                "cannot keep the schedule in {}: {cause}\n{winner}",
                store.folder.display()
            )));
        }
        (Some(store), None) => format!("in {}", store.folder.display()),
        (None, _) => "nowhere, since the cache is off".into(),
    };
    if *json {
        let trials = trials
            .iter()
            .map(|(schedule, time)| json!({"schedule": schedule.to_string(), "min_ms": milliseconds(*time)}));
        let report = json!({
            "schedule": winner.to_string(),
            "planned_ms": milliseconds(planned),
            "tuned_ms": milliseconds(best),
            "trials": Vec::from_iter(trials),
        });
        return Ok(format!("{report}\n"));
    }
    Ok(format!(
        "target   {}\ntrials   {}\nbefore   {planned:.2?}\ntuned    {best:.2?}\nkept     {kept}\n\n{winner}",
        kernel.describe_target(),
        trials.len()
    ))
}
