//! Checks `--schedule`, `tune`, and the folder that keeps code and tuned schedules for later processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use self::support::part_or_skip;

#[path = "../support/mod.rs"]
mod support;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

/// With integers, every order of summation gives exactly the same result.
const KERNEL: &str = "kernel k(a: i32[M, K] csr, x: i32[K, N]) -> (y: i32[M, N]) { y = a @ x }";
const CALL: &str = "k.sparse a=random:0.3 x=random --dim M=21,K=18,N=37 --threads 1";
/// Loops that the planner would not choose, since they need `a` transposed.
const BY_COLUMNS: &str = "y: k, m, n\n";

/// A folder that holds [`KERNEL`], in which the command runs. Its cache is the subfolder `cache`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.write("k.sparse", KERNEL);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn copy_example(&self, name: &str) {
        fs::copy(format!("{EXAMPLES}/{name}.sparse"), self.path(&format!("{name}.sparse"))).unwrap();
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sparsec"));
        command.current_dir(&self.0).args(arguments.split_whitespace()).env("SPARSEC_CACHE", self.path("cache"));
        command
    }

    /// The standard output of a command that must succeed and warn of nothing.
    #[track_caller]
    fn output(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, arguments: &str, status: i32, message: &str) {
        let output = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments}: {stderr}");
        assert!(stderr.contains(message), "{arguments}: `{message}` is not in: {stderr}");
    }

    /// The result of [`CALL`] with these `options`, as the text of a file.
    #[track_caller]
    fn result(&self, options: &str) -> String {
        self.output(&format!("run {CALL} -o y=y.mtx {options}"));
        fs::read_to_string(self.path("y.mtx")).unwrap()
    }

    fn schedule(&self, options: &str) -> String {
        self.output(&format!("compile {CALL} --emit schedule {options}"))
    }

    /// The files anywhere under the subfolder `name`, in order.
    fn files(&self, name: &str) -> Vec<PathBuf> {
        fn under(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| under(&entry.unwrap().path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.into())),
            }
        }
        let mut files = under(&self.path(name));
        files.sort();
        files
    }

    #[track_caller]
    fn only_entry(&self) -> PathBuf {
        let [entry] = self.files("cache").try_into().expect("one entry");
        entry
    }
}

fn assert_round_trips(examples: &[&str]) {
    let folder = Folder::new();
    for example in examples {
        folder.copy_example(example);
        let compile = format!("compile {example}.sparse --target interp --threads 2");
        folder.output(&format!("{compile} --emit schedule -o loops"));
        assert!(fs::read_to_string(folder.path("loops")).unwrap().contains(": "), "{example}");
        let plans = ["", "--schedule loops"].map(|option| folder.output(&format!("{compile} --emit plan {option}")));
        assert_eq!(plans[0], plans[1], "{example}");
    }
}

#[test]
fn the_printed_schedule_of_a_product_gives_the_same_plan() {
    assert_round_trips(&["spmm", "sddmm", "spgemm", "mttkrp", "nm_matmul"]);
}

#[test]
fn the_printed_schedule_of_several_statements_gives_the_same_plan() {
    assert_round_trips(&["attention", "pagerank", "gcn"]);
}

#[test]
fn an_edited_schedule_is_obeyed_and_changes_no_value() {
    let folder = Folder::new();
    let (expected, mut plans) = (folder.result("--target interp"), Vec::new());
    for schedule in [
        BY_COLUMNS,
        "y: n, m, k\n",
        "y: m, k by 3, n by 2 vectors\n",
        "y: blocks of 16 of n, blocks of 4 of k, m, n by 1 vector, k\n",
        "without vectors, prefetch\ny: m, n by 5, k\n",
    ] {
        folder.write("loops", schedule);
        assert_eq!(folder.schedule("--target interp --schedule loops"), schedule);
        for target in ["interp", "cranelift"] {
            assert_eq!(folder.result(&format!("--target {target} --schedule loops")), expected, "{schedule}");
        }
        let plan = folder.output(&format!("compile {CALL} --target interp --schedule loops --emit plan"));
        assert!(!plans.contains(&plan), "{schedule}");
        plans.push(plan);
    }
}

#[test]
fn a_schedule_with_vectors_is_accepted_by_bench_and_where_their_size_is_1() {
    let folder = Folder::new();
    folder.write("loops", "y: m, k, n by 2 vectors\n");
    assert!(
        folder.output(&format!("bench {CALL} --target cranelift --schedule loops --seconds 0.01")).contains("rate")
    );
    for target in ["interp", "cranelift"] {
        let options = format!("--dim N=1 --target {target}");
        assert_eq!(folder.result(&format!("{options} --schedule loops")), folder.result(&options));
    }
}

#[test]
fn the_total_that_explain_prints_follows_a_given_schedule() {
    let folder = Folder::new();
    folder.write("loops", BY_COLUMNS);
    let [own, given] =
        ["", "--schedule loops"].map(|option| folder.output(&format!("explain {CALL} --target interp {option}")));
    let after =
        |text: &str, label: &str| text.split(label).nth(1).unwrap().split_whitespace().next().unwrap().to_owned();
    assert_eq!(after(&given, "in all: about"), after(&given, "chosen at"), "{given}");
    assert_ne!(after(&given, "in all: about"), after(&own, "in all: about"));
    assert!(given.contains("the schedule overrules it"), "{given}");
}

#[test]
fn a_schedule_may_have_crlf_a_byte_order_mark_and_comments() {
    let folder = Folder::new();
    folder.write("loops", "\u{feff}without prefetch\r\n\r\n// By columns.\r\n  y :k,  m ,n // Slow.\r\n");
    assert_eq!(folder.schedule("--target interp --schedule loops"), format!("without prefetch\n{BY_COLUMNS}"));
}

#[test]
fn a_schedule_that_does_not_parse_is_an_error_with_its_line() {
    let folder = Folder::new();
    for (line, cause) in [
        ("y m, n, k", "expected a result's name, `:` and its loops"),
        ("y: m n, k", "expected a loop such as `i`, `i by 4`, `i by 2 vectors` or `blocks of 64 of i`, not `m n`"),
        ("y: m, n by 0, k", "`0` is not a number from 1 to 32"),
        ("y: m, n by 33 vectors, k", "`33` is not a number from 1 to 32"),
        ("y: m, n by two, k", "`two` is not a number"),
        ("y: blocks of -8 of n, m, n, k", "`-8` is not a number"),
        ("z: i", "`z` has a line already"),
        ("without magic", "there is no optimisation `magic`"),
    ] {
        folder.write("loops", &format!("z: i\n{line}"));
        let message = format!("loops: line 2 of the schedule: {cause}");
        folder.assert_fails(&format!("run {CALL} --target interp --schedule loops"), 1, &message);
    }
    folder.assert_fails(&format!("run {CALL} --target interp --schedule absent"), 1, "absent: ");
}

#[test]
fn loops_that_a_statement_cannot_have_are_an_error_with_the_cause() {
    let folder = Folder::new();
    for (schedule, message) in [
        ("z: m, n, k", "the schedule names `z`, but the plan for this call computes `y`"),
        ("y: m, q, k", "in the schedule of `y`, there is no index `q`; there are `m`, `n`, `k`"),
        ("y: m, n", "`k` needs exactly one loop"),
        ("y: m, n, k, n", "`n` needs exactly one loop"),
        ("y: m by 1 vector, n, k", "these loops cannot take those vectors"),
        ("y: m by 4, n, k", "several steps of `m` cannot run side by side"),
        ("y: m, n, k, blocks of 8 of n", "a loop over blocks cannot come last"),
        ("y: m, blocks of 8 of m, n, k", "its blocks must come before the loop that visits it"),
        ("y: blocks of 16 of k, blocks of 8 of k, m, n, k", "`k` cannot go in blocks: it has blocks already"),
    ] {
        folder.write("loops", schedule);
        folder.assert_fails(&format!("run {CALL} --target interp --schedule loops"), 1, message);
    }

    // Each element of `r` is computed from a finished sum, so the sum cannot be the outer loop.
    folder.copy_example("residual");
    folder.write("loops", "r: j, i");
    let explain = "explain residual.sparse --target interp --schedule loops";
    folder.assert_fails(explain, 1, "in the schedule of `r`, the loops cannot come in this order");
}

#[test]
fn a_gpu_or_a_simulator_takes_no_schedule() {
    let folder = Folder::new();
    folder.copy_example("spmm");
    folder.write("loops", BY_COLUMNS);
    for target in ["cuda-interp", "rocm-interp", "ipu", "sparsecore", "flexagon"] {
        for command in ["run --schedule loops", "tune"] {
            let arguments = format!("{command} spmm.sparse a=random x=random --dim M=8,K=8,N=8 --target {target}");
            folder.assert_fails(&arguments, 2, "schedules and tuning are for the targets `cpu`");
        }
    }
}

const IS_TUNED: &str = "with the schedule that tuning found";

#[test]
fn tune_keeps_a_winner_for_calls_like_this_one() {
    let folder = Folder::new();
    let is_tuned = |call: &str| folder.output(&format!("explain {call} --target cranelift")).contains(IS_TUNED);
    let expected = folder.result("--target cranelift");
    assert!(!is_tuned(CALL));

    let report = folder.output(&format!("tune {CALL} --target cranelift --seconds 0.2 --json -o loops"));
    let (report, winner): (serde_json::Value, _) =
        (serde_json::from_str(&report).unwrap(), fs::read_to_string(folder.path("loops")).unwrap());
    assert_eq!(report["schedule"], winner);
    assert!(report["trials"].as_array().unwrap().iter().any(|trial| trial["schedule"] == winner), "{report}");
    assert_eq!(folder.schedule("--target cranelift"), winner);
    assert_eq!(folder.result("--target cranelift"), expected);

    assert!(is_tuned(CALL));
    assert!(!is_tuned(&CALL.replace("M=21", "M=2100")));
    assert!(!is_tuned(&format!("{CALL} --cache none")));
}

/// With no time to try another, the planner's schedule wins.
#[test]
fn a_stored_winner_applies_unless_a_schedule_is_given_or_it_is_damaged() {
    let folder = Folder::new();
    let is_tuned = |options: &str| folder.output(&format!("explain {CALL} {options}")).contains(IS_TUNED);
    folder.output(&format!("tune {CALL} --target interp --seconds 0"));
    assert!(is_tuned("--target interp") && !is_tuned("--target cranelift"));

    folder.write("loops", "y: n, m, k\n");
    assert_eq!(folder.schedule("--target interp --schedule loops"), "y: n, m, k\n");
    assert!(!is_tuned("--target interp --schedule loops"));

    let entry = folder.only_entry();
    fs::write(&entry, [fs::read(&entry).unwrap(), b"without vectors\n".into()].concat()).unwrap();
    assert!(!is_tuned("--target interp"));
}

#[test]
fn tuning_from_a_given_schedule_also_times_the_planners() {
    let folder = Folder::new();
    let planned = folder.schedule("--target interp");
    folder.write("loops", BY_COLUMNS);
    let report = folder.output(&format!("tune {CALL} --target interp --seconds 0 --schedule loops --json"));
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    let timed =
        Vec::from_iter(report["trials"].as_array().unwrap().iter().map(|trial| trial["schedule"].as_str().unwrap()));
    assert!(timed.len() == 2 && timed[0] == BY_COLUMNS && ["", &planned].contains(&timed[1]), "{timed:?}");
}

#[test]
fn a_schedule_that_applies_where_it_fits_is_no_error_elsewhere() {
    let folder = Folder::new();
    let planned = folder.schedule("--target interp");
    folder.write("loops", &format!("where it fits\n{BY_COLUMNS}"));
    assert_eq!(folder.schedule("--target interp --schedule loops"), BY_COLUMNS);
    folder.write("loops", "where it fits\nz: i\n");
    assert_eq!(folder.schedule("--target interp --schedule loops"), planned);
}

#[test]
fn tune_says_when_it_cannot_keep_the_winner() {
    let folder = Folder::new();
    let tune = format!("tune {CALL} --target interp --seconds 0");
    assert!(folder.output(&format!("{tune} --cache none")).contains("nowhere, since the cache is off"));
    folder.assert_fails(&format!("{tune} --cache k.sparse/cache"), 1, "cannot keep the schedule in k.sparse/cache");
    folder.assert_fails(&format!("{tune} -o k.sparse"), 2, "`-o` would replace the source");
    assert_eq!(folder.files(""), [folder.path("k.sparse")]);
    assert_eq!(fs::read_to_string(folder.path("k.sparse")).unwrap(), KERNEL);
}

#[test]
fn a_second_process_takes_the_code_of_the_first() {
    if !part_or_skip("a_second_process_takes_the_code_of_the_first", "llvm") {
        return;
    }
    let folder = Folder::new();
    let (expected, entry) = (folder.result("--target llvm"), folder.only_entry());
    assert_eq!(expected, folder.result("--target interp"));

    // Writing the entry again would replace the file, and so part it from this link.
    let link = folder.path("link");
    fs::hard_link(&entry, &link).unwrap();
    assert_eq!((folder.result("--target llvm"), folder.only_entry()), (expected, entry.clone()));
    fs::write(&link, "the same file").unwrap();
    assert_eq!(fs::read(&entry).unwrap(), b"the same file");
}

#[test]
fn an_edited_kernel_does_not_take_the_old_code() {
    if !part_or_skip("an_edited_kernel_does_not_take_the_old_code", "llvm") {
        return;
    }
    let folder = Folder::new();
    for constant in ["2", "3"] {
        folder.write("k.sparse", &KERNEL.replace("a @ x", &format!("a @ x + {constant}")));
        assert_eq!(folder.result("--target llvm"), folder.result("--target interp"));
    }
    assert_eq!(folder.files("cache").len(), 2);
}

#[test]
fn damaged_code_is_made_again() {
    if !part_or_skip("damaged_code_is_made_again", "llvm") {
        return;
    }
    let folder = Folder::new();
    let (expected, entry) = (folder.result("--target llvm"), folder.only_entry());
    let whole = fs::read(&entry).unwrap();
    let mut garbled = whole.clone();
    garbled[whole.len() / 2] ^= 0xff;
    for damaged in [&whole[..0], &whole[..whole.len() / 2], &garbled] {
        fs::write(&entry, damaged).unwrap();
        assert_eq!(folder.result("--target llvm"), expected);
        assert!(fs::read(folder.only_entry()).unwrap() == whole, "from {} bytes", damaged.len());
    }
}

#[test]
fn processes_that_run_at_once_share_a_folder() {
    if !part_or_skip("processes_that_run_at_once_share_a_folder", "llvm") {
        return;
    }
    let folder = Folder::new();
    let expected = folder.result("--target interp");
    std::thread::scope(|scope| {
        for process in 0..4 {
            let (folder, expected) = (&folder, &expected);
            scope.spawn(move || {
                folder.output(&format!("run {CALL} --target llvm -o y={process}.mtx"));
                assert_eq!(fs::read_to_string(folder.path(&format!("{process}.mtx"))).unwrap(), *expected);
            });
        }
    });
    assert_eq!(folder.files("cache").len(), 1);
    assert_eq!(folder.result("--target llvm"), expected);
}

#[test]
fn the_option_moves_the_cache_or_turns_it_off() {
    if !part_or_skip("the_option_moves_the_cache_or_turns_it_off", "llvm") {
        return;
    }
    let folder = Folder::new();
    folder.result("--target llvm --cache none");
    assert_eq!(folder.files(""), ["k.sparse", "y.mtx"].map(|name| folder.path(name)));
    folder.result("--target llvm --cache other");
    assert_eq!((folder.files("other").len(), folder.files("cache").len()), (1, 0));
}

/// Nobody can make a folder under a file, whereas root ignores permissions.
#[test]
fn a_cache_that_cannot_be_written_does_not_stop_a_run() {
    if !part_or_skip("a_cache_that_cannot_be_written_does_not_stop_a_run", "llvm") {
        return;
    }
    let folder = Folder::new();
    assert_eq!(folder.result("--target llvm --cache k.sparse/cache"), folder.result("--target interp"));
}
