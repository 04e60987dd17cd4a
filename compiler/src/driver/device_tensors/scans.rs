//! GPU code that scans a tensor's index arrays. It is written in the `loop` dialect, because unlike the code of a
//! kernel it must be safe whatever the arrays hold.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;
use sparsec_dialects::{Scalar, parse_module, verify};
use sparsec_runtime::gpu::{Device, DeviceArray};

use crate::Error;
use crate::backend::gpu::{GpuCode, GpuInput};

/// The most threads in a launch. It is a multiple of the block size, and about as many as a large GPU runs at once.
const THREADS: usize = 1 << 18;

/// Coordinates that agree in their low bits share one of at most this many counters, which can only raise a count.
const MAX_COUNTERS: usize = 1 << 22;

/// What [`scan_list`] finds.
pub struct ListReport {
    /// Whether the positions go from 0 to the number of entries and never decrease, and each coordinate is in range.
    /// The other fields mean nothing if they do not.
    pub is_in_range: bool,
    /// Whether each entry is greater than the one before it under the same parent.
    pub is_in_order: bool,
    /// The most entries under one parent.
    pub longest_range: u64,
    /// If runs were measured: a bound on how many entries in a row have the same first coordinate.
    pub longest_run: u64,
}

/// Which code to run. Each has a `report` array, of zeros at first, as its last parameter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum IndexScan {
    List { positions: Scalar, coordinates: Scalar, keys: usize, measures_runs: bool },
    Repeats { coordinates: Scalar },
}

/// Scans a compressed level and its singleton levels. `positions` must not be empty. `keys` has each level's size and
/// coordinates, which must all have one type and one length. Waits for the current stream.
pub fn scan_list(
    positions: &DeviceArray,
    keys: &[(usize, &DeviceArray)],
    measures_runs: bool,
) -> Result<ListReport, Error> {
    let (coordinates, count) = (keys[0].1.scalar(), keys[0].1.len());
    assert!(!positions.is_empty() && keys.iter().all(|(_, key)| (key.scalar(), key.len()) == (coordinates, count)));
    let sizes = [positions.len() - 1, count].into_iter().chain(keys.iter().map(|&(size, _)| size));
    let arrays = [positions].into_iter().chain(keys.iter().map(|&(_, array)| array));
    let scan = IndexScan::List { positions: positions.scalar(), coordinates, keys: keys.len(), measures_runs };
    // SAFETY: these are the scan's parameters, and it reads no element beyond the lengths that it is given.
    let [faults, descents, longest_range, longest_run] = unsafe { scan.run(positions.device(), sizes, arrays) }?;
    Ok(ListReport { is_in_range: faults == 0, is_in_order: descents == 0, longest_range, longest_run })
}

/// A bound on how often the commonest of `coordinates` occurs, in a level of this `size`. Waits for the current stream.
pub fn most_repeats(coordinates: &DeviceArray, size: usize) -> Result<u64, Error> {
    let (device, counter_count) = (coordinates.device(), size.min(MAX_COUNTERS).next_power_of_two());
    let counters = DeviceArray::new(device, Scalar::I64, counter_count)?;
    counters.clear(counter_count)?;
    let scan = IndexScan::Repeats { coordinates: coordinates.scalar() };
    // SAFETY: these are the scan's parameters, and it masks each coordinate to lie among the counters.
    let [most] = unsafe { scan.run(device, [coordinates.len(), counter_count], [coordinates, &counters]) }?;
    Ok(most)
}

impl IndexScan {
    /// Runs the scan, and returns its report.
    ///
    /// # Safety
    ///
    /// `sizes`, `arrays` and a report of `N` words must be the scan's parameters.
    unsafe fn run<'a, const N: usize>(
        self,
        device: Device,
        sizes: impl IntoIterator<Item = usize>,
        arrays: impl IntoIterator<Item = &'a DeviceArray>,
    ) -> Result<[u64; N], Error> {
        let mut inputs = Vec::from_iter(sizes.into_iter().map(|size| GpuInput::Size(size as u64)));
        for array in arrays {
            array.acquire()?;
            inputs.push(GpuInput::Array(array.clone()));
        }
        let report = DeviceArray::new(device, Scalar::I64, N)?;
        report.clear(N)?;
        inputs.push(GpuInput::Array(report.clone()));
        // SAFETY: the caller vouches for the inputs.
        unsafe { self.code(device)?.run(inputs, &[]) }?;
        let words = report.read(0..N)?;
        Ok(std::array::from_fn(|index| words.as_slice::<i64>().expect("it has that type")[index] as u64))
    }

    fn code(self, device: Device) -> Result<Arc<GpuCode>, Error> {
        type CompiledScans = FxHashMap<(IndexScan, Device), Arc<GpuCode>>;
        static COMPILED: LazyLock<Mutex<CompiledScans>> = LazyLock::new(Mutex::default);
        let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(code) = compiled.get(&(self, device)) {
            return Ok(code.clone());
        }
        let text = match self {
            IndexScan::List { positions, coordinates, keys, measures_runs } => {
                list_text(positions, coordinates, keys, measures_runs)
            }
            IndexScan::Repeats { coordinates } => repeats_text(coordinates),
        };
        let module = parse_module(&text).map_err(|fault| Error::Bug(format!("in a scan of indices: {fault:?}")))?;
        verify(&module).map_err(|faults| Error::Bug(format!("in a scan of indices: {faults:?}")))?;
        let code = Arc::new(GpuCode::compile(module, device, FxHashMap::default())?);
        Ok(compiled.entry((self, device)).or_insert(code).clone())
    }
}

const CONSTANTS: &str = "%c0 = arith.const [value = 0] : index
    %c1 = arith.const [value = 1] : index";

/// The code of [`scan_list`].
///
/// Checking the order needs no search for each entry's parent. An entry is a *descent* unless it is greater than the
/// one before it in the arrays, and only a parent's first entry may be one. So one loop counts all descents, another
/// subtracts those at which a parent starts, and the entries are in order if nothing is left.
fn list_text(position: Scalar, coordinate: Scalar, keys: usize, measures_runs: bool) -> String {
    let for_keys = |line: &dyn Fn(usize) -> String| String::from_iter((0..keys).map(line));
    let params = format!(
        "%parents: index, %count: index, {}%positions: buffer<{position}>, {}%report: buffer<i64>",
        for_keys(&|key| format!("%size{key}: index, ")),
        for_keys(&|key| format!("%key{key}: buffer<{coordinate}>, ")),
    );
    let arguments = Vec::from_iter(params.split(", ").filter_map(|param| param.split(':').next())).join(", ");
    let (report_index, last_key) = (2 * keys + 4, keys - 1);

    // Defines `%{at}_descent` as 0 or 1, and `%{at}_key0` and so on as the coordinates of the entry `%{at}`.
    let descent = |at: &str| {
        let compare = |key: usize| {
            let (this, previous) = (format!("{at}_key{key}"), format!("{at}_previous{key}"));
            let lexicographic = match key == last_key {
                true => format!("%{at}_le{key} = arith.compare %{this}, %{previous} [predicate = le] : bool"),
                false => format!(
                    "%{at}_lt{key} = arith.compare %{this}, %{previous} [predicate = lt] : bool
                    %{at}_eq{key} = arith.compare %{this}, %{previous} [predicate = eq] : bool
                    %{at}_le{key} = arith.select %{at}_eq{key}, %{at}_le{next}, %{at}_lt{key} : bool",
                    next = key + 1
                ),
            };
            let array = format!("key{key}");
            let loads =
                load(&this, &array, at, coordinate) + &load(&previous, &array, &format!("{at}_before"), coordinate);
            format!("{loads}{lexicographic}\n")
        };
        format!(
            "%{at}_less = arith.sub %{at}, %c1 : index
            %{at}_before = arith.max %{at}_less, %c0 : index
            {}%{at}_descent = arith.select %{at}_le0, %c1, %c0 : index",
            String::from_iter((0..keys).rev().map(compare))
        )
    };
    let check_range = |key: usize| {
        format!(
            "%negative{key} = arith.compare %entry_key{key}, %c0 [predicate = lt] : bool
            %beyond{key} = arith.compare %size{key}, %entry_key{key} [predicate = le] : bool
            %outside{key} = arith.or %negative{key}, %beyond{key} : bool
            %faults{} = arith.select %outside{key}, %c1, %faults{key} : index\n",
            key + 1
        )
    };
    // In sorted coordinates, a run is longer than `%length` only if the entry that far ahead has the same coordinate.
    let measure_run = match measures_runs {
        false => "%new_run = arith.max %run, %c0 : index".into(),
        true => format!(
            "%new_run = loop.while %run : index (%length: index) {{
                %ahead = arith.add %entry, %length : index
                %is_inside = arith.compare %ahead, %count [predicate = lt] : bool
                %other = arith.select %is_inside, %ahead, %entry : index
                {}%is_same = arith.compare %other_key, %entry_key0 [predicate = eq] : bool
                %is_longer = arith.and %is_inside, %is_same : bool
                yield %is_longer, %length
            }} (%too_short: index) {{
                %doubled = arith.add %too_short, %too_short : index
                yield %doubled
            }}",
            load("other_key", "key0", "other", coordinate)
        ),
    };
    let load_position = |name: &str, at: &str| load(name, "positions", at, position);
    let (ends, range) = (
        load_position("first", "c0") + &load_position("last", "parents"),
        load_position("start", "parent") + &load_position("end", "next_parent"),
    );
    let (start_descent, entry_descent, check_ranges) = (descent("start"), descent("entry"), for_keys(&check_range));
    let totals = [("all_faults", "max"), ("all_descents", "sum"), ("longest_range", "max"), ("longest_run", "max")];
    let totals = String::from_iter((0..).zip(totals).map(|(word, (name, by))| add_to_report(name, by, word)));
    format!(
        "func @check({params}) [destinations = 1] {{
            {CONSTANTS}
            %most = arith.const [value = {THREADS}] : index
            %longer = arith.max %parents, %count : index
            %wanted = arith.max %longer, %c1 : index
            %threads = arith.min %wanted, %most : index
            gpu.launch %threads, {arguments} [callee = check.list]
        }}

        func @check.list(%thread: index, {params}) [block = 256, inout = [{report_index}]] {{
            {CONSTANTS}
            {ends}
            %bad_first = arith.compare %first, %c0 [predicate = ne] : bool
            %bad_last = arith.compare %last, %count [predicate = ne] : bool
            %bad_ends = arith.or %bad_first, %bad_last : bool
            %end_faults = arith.select %bad_ends, %c1, %c0 : index
            %range_faults, %allowed, %longest_range = loop.for %thread, %parents, %end_faults, %c0, %c0 [step = {THREADS}] : index, index, index (%parent: index, %faults: index, %balance: index, %longest: index) {{
                %next_parent = arith.add %parent, %c1 : index
                {range}
                %decreases = arith.compare %end, %start [predicate = lt] : bool
                %is_negative = arith.compare %start, %c0 [predicate = lt] : bool
                %overruns = arith.compare %count, %end [predicate = lt] : bool
                %is_outside = arith.or %is_negative, %overruns : bool
                %is_bad = arith.or %decreases, %is_outside : bool
                %new_faults = arith.select %is_bad, %c1, %faults : index
                %difference = arith.sub %end, %start : index
                %children = arith.select %is_bad, %c0, %difference : index
                %new_longest = arith.max %longest, %children : index
                %has_children = arith.compare %c0, %children [predicate = lt] : bool
                %new_balance = loop.if %has_children : index {{
                    {start_descent}
                    %reduced = arith.sub %balance, %start_descent : index
                    yield %reduced
                }} {{
                    yield %balance
                }}
                yield %new_faults, %new_balance, %new_longest
            }}
            %all_faults, %all_descents, %longest_run = loop.for %thread, %count, %range_faults, %allowed, %c1 [step = {THREADS}] : index, index, index (%entry: index, %faults0: index, %descents: index, %run: index) {{
                {entry_descent}
                %new_descents = arith.add %descents, %entry_descent : index
                {check_ranges}
                {measure_run}
                yield %faults{keys}, %new_descents, %new_run
            }}
            {totals}
        }}"
    )
}

/// The code of [`most_repeats`]: one launch makes a histogram, and another finds its maximum.
fn repeats_text(coordinate: Scalar) -> String {
    let (load_key, load_tally) =
        (load("key", "keys", "entry", coordinate), load("tally", "tallies", "bin", Scalar::I64));
    let total = add_to_report("greatest", "max", 0);
    format!(
        "func @repeats(%count: index, %bins: index, %keys: buffer<{coordinate}>, %tallies: buffer<i64>, %report: buffer<i64>) [destinations = 2] {{
            %most = arith.const [value = {THREADS}] : index
            %counters = arith.min %count, %most : index
            gpu.launch %counters, %count, %bins, %keys, %tallies [callee = repeats.count]
            %readers = arith.min %bins, %most : index
            gpu.launch %readers, %bins, %tallies, %report [callee = repeats.greatest]
        }}

        func @repeats.count(%thread: index, %count: index, %bins: index, %keys: buffer<{coordinate}>, %tallies: buffer<i64>) [block = 256, inout = [4]] {{
            {CONSTANTS}
            %one = arith.cast %c1 : i64
            %mask = arith.sub %bins, %c1 : index
            loop.for %thread, %count [step = {THREADS}] (%entry: index) {{
                {load_key}
                %bin = arith.and %key, %mask : index
                gpu.atomic %one, %tallies, %bin
            }}
        }}

        func @repeats.greatest(%thread: index, %bins: index, %tallies: buffer<i64>, %report: buffer<i64>) [block = 256, inout = [3]] {{
            {CONSTANTS}
            %greatest = loop.for %thread, %bins, %c0 [step = {THREADS}] : index (%bin: index, %so_far: index) {{
                {load_tally}
                %greater = arith.max %so_far, %tally : index
                yield %greater
            }}
            {total}
        }}"
    )
}

/// Code that defines the index `%{name}` as `array[at]`. An unsigned number of 2^63 or more comes out negative.
fn load(name: &str, array: &str, at: &str, element: Scalar) -> String {
    format!("%{name}_stored = loop.load %{array}, %{at} : {element}\n%{name} = arith.cast %{name}_stored : index\n")
}

/// Code that combines every thread's `%{name}` into one `word` of the report, `by` "sum" or "max". The threads of a
/// warp first combine theirs, so that few atomics contend.
fn add_to_report(name: &str, by: &str, word: usize) -> String {
    let operation = if by == "sum" { "add" } else { by };
    let exchange = |step: u32| {
        format!(
            "%{name}_other{step} = gpu.shuffle %{name}_{step} [xor = {}, threads = 32] : i64
            %{name}_{} = arith.{operation} %{name}_{step}, %{name}_other{step} : i64\n",
            1 << step,
            step + 1
        )
    };
    format!(
        "%{name}_0 = arith.cast %{name} : i64
        {}%{name}_word = arith.const [value = {word}] : index
        %{name}_mask = arith.const [value = 31] : index
        %{name}_lane = arith.and %thread, %{name}_mask : index
        %{name}_leads = arith.compare %{name}_lane, %c0 [predicate = eq] : bool
        loop.if %{name}_leads {{
            gpu.atomic %{name}_5, %report, %{name}_word [by = {by}]
        }} {{
        }}\n",
        String::from_iter((0..5).map(exchange))
    )
}
