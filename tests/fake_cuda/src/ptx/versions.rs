//! Checks which PTX a driver, a GPU and a module's own header allow. A PTX version or a target is written as ten times
//! the major number plus the minor.

use super::invalid;
use super::tokens::PtxTokens;
use crate::error::{CuResultCode, Result};
use crate::settings::FakeSettings;

#[derive(Clone, Copy)]
pub(super) struct ModuleHeader {
    version: u32,
    target: u32,
}

/// The newest PTX version that a driver accepts.
fn newest_version(driver: u32) -> u32 {
    let (major, minor) = (driver / 1000, driver % 1000 / 10);
    // CUDA 12.6 brought no new PTX.
    major.saturating_sub(4) * 10 + minor - u32::from(major == 12 && minor >= 6)
}

impl ModuleHeader {
    pub fn parse(tokens: &mut PtxTokens, settings: &FakeSettings) -> Result<ModuleHeader> {
        tokens.expect(".version")?;
        let version = match tokens.take().as_bytes() {
            [major @ b'1'..=b'9', b'.', minor @ b'0'..=b'9'] => u32::from((major - b'0') * 10 + (minor - b'0')),
            _ => return invalid("expected a version"),
        };
        CuResultCode::UnsupportedPtxVersion
            .unless(version <= newest_version(settings.driver), "`.version` is too new for the driver")?;
        tokens.expect(".target")?;
        let target = tokens.take().strip_prefix("sm_").and_then(|digits| digits.parse().ok()).unwrap_or(0);
        let min_version = match target {
            70 => 60,
            75 => 63,
            80 => 70,
            86 => 71,
            87 => 74,
            89 | 90 => 78,
            100 => 86,
            120 => 87,
            _ => return invalid("unknown `.target`"),
        };
        let header = ModuleHeader { version, target };
        header.require(min_version, target)?;
        CuResultCode::InvalidPtx.unless(target <= settings.capability, "`.target` is too new for the GPU")?;
        tokens.expect(".address_size")?;
        tokens.expect("64")?;
        Ok(header)
    }

    /// Fails unless the module declares at least this PTX `version` and this `target`.
    pub fn require(self, version: u32, target: u32) -> Result<()> {
        match self.version >= version && self.target >= target {
            true => Ok(()),
            false => invalid(format!("this needs `.version {}.{}` and `sm_{target}`", version / 10, version % 10)),
        }
    }
}
