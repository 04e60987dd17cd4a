//! FileCheck's command line.

pub struct Options {
    pub prefixes: Vec<String>,
    pub implicit_nots: Vec<String>,
}

impl Options {
    pub fn parse(flags: &[&str]) -> Result<Self, String> {
        let (mut prefixes, mut implicit_nots) = (Vec::new(), Vec::new());
        let mut flags = flags.iter().copied();
        while let Some(flag) = flags.next() {
            match flag.split_once('=').or_else(|| Some((flag, flags.next()?))) {
                Some(("--check-prefix" | "--check-prefixes", list)) => prefixes.extend(list.split(',').map(Into::into)),
                Some(("--implicit-check-not", pattern)) => implicit_nots.push(pattern.into()),
                _ => return Err(format!("unknown or incomplete FileCheck option `{flag}`")),
            }
        }
        if prefixes.is_empty() {
            prefixes.push(String::from("CHECK"));
        }
        Ok(Self { prefixes, implicit_nots })
    }
}
