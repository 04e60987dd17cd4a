//! Hashes as text, for the names of cached runs and for the checks in STONNE's files.

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
