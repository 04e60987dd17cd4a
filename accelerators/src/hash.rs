//! Formats hashes as text, for the file names of cached runs and for the factors' hashes in STONNE's files.

pub fn hexadecimal(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
