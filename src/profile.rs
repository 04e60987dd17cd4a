//! The public view of a simulator's profile: the headline numbers, the HTML report and the timeline.

use std::fmt;

use sparsec_accelerators::profile;

/// The time and memory that a simulated run took, from [`Kernel::simulate`](crate::Kernel::simulate). It prints as the
/// summary that `sparsec run` shows.
#[derive(Clone)]
pub struct Profile(pub(crate) profile::Profile);

impl Profile {
    /// The simulated machine's cycles, from the start of the first launch on its grid of tiles to the end of the last.
    pub fn cycles(&self) -> u64 {
        self.0.cycles
    }

    /// The simulated time: [`Profile::cycles`] divided by the machine's clock rate.
    pub fn seconds(&self) -> f64 {
        self.0.seconds()
    }

    /// The rate of arithmetic on stored entries, in TFLOP/s. `None` if the kernel does no such arithmetic.
    pub fn tflops(&self) -> Option<f64> {
        self.0.tflops()
    }

    /// The most memory that any one tile used at a time, in bytes.
    pub fn peak_tile_bytes(&self) -> u64 {
        self.0.peak_memory()
    }

    /// Sentences on what the run assumed, such as that the machine lacks an element type.
    pub fn notes(&self) -> &[String] {
        &self.0.notes
    }

    /// The whole profile as one self-contained HTML page.
    pub fn html(&self) -> String {
        self.0.html()
    }

    /// Writes the timeline as JSON that Perfetto opens.
    pub fn write_trace(&self, mut out: impl std::io::Write) -> std::io::Result<()> {
        self.0.write_trace(&mut out)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.summary())
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Profile({} on {}, {} cycles)", self.0.kernel, self.0.machine, self.0.cycles)
    }
}
