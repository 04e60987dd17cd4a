//! Finds the directives in a check file.

use std::sync::LazyLock;

use regex::Regex;

use super::Options;
use super::pattern::Pattern;
use crate::failure::{Failure, Result};

/// The rest of a line after one of these prefixes holds no directive.
const COMMENT_PREFIXES: [&str; 2] = ["RUN", "COM"];

static WORD_AND_COLON: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([A-Za-z0-9_-]+):").unwrap());

#[derive(Clone)]
pub struct Directive {
    pub line: usize,
    /// The directive as it was written, for messages.
    pub text: String,
    pub kind: Kind,
    pub pattern: Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// A plain `CHECK` is a count of one.
    Count(usize),
    Next,
    Same,
    Empty,
    Label,
    Not,
    Dag,
}

impl Kind {
    /// Whether the directive must match after the one before it. Such a directive ends a group of NOTs or DAGs.
    pub fn is_ordered(self) -> bool {
        !matches!(self, Self::Not | Self::Dag)
    }

    fn of(word: &str, prefix: &str) -> Option<Self> {
        Some(match word.strip_prefix(prefix)? {
            "" => Self::Count(1),
            "-NEXT" => Self::Next,
            "-SAME" => Self::Same,
            "-EMPTY" => Self::Empty,
            "-LABEL" => Self::Label,
            "-NOT" => Self::Not,
            "-DAG" => Self::Dag,
            suffix => Self::Count(suffix.strip_prefix("-COUNT-")?.parse().ok().filter(|&count| count > 0)?),
        })
    }
}

/// The directives with the chosen prefixes. The implicit NOTs come first, and again after each ordered directive.
pub fn parse(source: &str, options: &Options, run_line: usize) -> Result<Vec<Directive>> {
    let implicit_not = |pattern: &String| new(run_line, format!("--implicit-check-not={pattern}"), Kind::Not, pattern);
    let implicit_nots = options.implicit_nots.iter().map(implicit_not).collect::<Result<Vec<_>>>()?;
    let mut directives = implicit_nots.clone();
    let mut unused: Vec<_> = options.prefixes.iter().collect();
    for (line, text) in (1..).zip(source.lines()) {
        let found = candidates(text).find_map(|(word, rest)| {
            options.prefixes.iter().find_map(|prefix| Some((prefix, Kind::of(word, prefix)?, word, rest)))
        });
        let Some((prefix, kind, word, rest)) = found else { continue };
        let is_first = !directives.iter().any(|earlier| earlier.kind.is_ordered());
        if is_first && matches!(kind, Kind::Next | Kind::Same | Kind::Empty) {
            return Err(Failure::at(line, format!("{word} has no earlier match to follow")));
        }
        unused.retain(|&other| other != prefix);
        directives.push(new(line, format!("{word}:{rest}"), kind, rest)?);
        if kind.is_ordered() {
            directives.extend_from_slice(&implicit_nots);
        }
    }
    match unused.first() {
        Some(prefix) => Err(Failure::at(run_line, format!("the prefix `{prefix}` has no directives"))),
        None => Ok(directives),
    }
}

/// Fails on anything that looks like a directive but is not one under any of the file's `prefixes`, since it would
/// never be checked.
pub fn reject_stray_directives(source: &str, prefixes: &[&str]) -> Result<()> {
    static LOOKS_LIKE_DIRECTIVE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^CHECK($|[-_])|-(NEXT|SAME|EMPTY|LABEL|NOT|DAG|COUNT-\d+)$").unwrap());
    static OPENING_WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^\s*//\s*([\w-]+)(:?)").unwrap());
    let is_directive = |word: &str| prefixes.iter().any(|prefix| Kind::of(word, prefix).is_some());
    let has_prefix = |word: &str| word.match_indices(['-', '_']).any(|(end, _)| prefixes.contains(&&word[..end]));
    for (line, text) in (1..).zip(source.lines()) {
        if let Some((_, [word, ""])) = OPENING_WORD.captures(text).map(|opening| opening.extract())
            && LOOKS_LIKE_DIRECTIVE.is_match(word)
        {
            return Err(Failure::at(line, format!("`{word}` must be followed by a colon")));
        }
        let comment = text.split_once("//").map_or("", |(_, comment)| comment);
        for (word, _) in candidates(comment).take_while(|(word, _)| !is_directive(word)) {
            if has_prefix(word) {
                return Err(Failure::at(line, format!("`{word}` has an unknown suffix")));
            }
            if LOOKS_LIKE_DIRECTIVE.is_match(word) {
                return Err(Failure::at(line, format!("no RUN line uses `{word}`")));
            }
        }
    }
    Ok(())
}

/// Each word of a line that a colon follows, with the text after that colon.
fn candidates(text: &str) -> impl Iterator<Item = (&str, &str)> {
    WORD_AND_COLON
        .find_iter(text)
        .map(|found| (found.as_str().trim_end_matches(':'), &text[found.end()..]))
        .take_while(|(word, _)| !COMMENT_PREFIXES.contains(word))
}

fn new(line: usize, text: String, kind: Kind, pattern: &str) -> Result<Directive> {
    let fail = |message: &str| Failure::at(line, format!("{text}\n{message}"));
    let pattern = match (kind, pattern.trim_matches([' ', '\t'])) {
        (Kind::Empty, "") => Pattern::empty_line(),
        (Kind::Empty, _) => return Err(fail("EMPTY takes no pattern")),
        (_, "") => return Err(fail("the pattern is empty")),
        (_, pattern) => Pattern::parse(pattern).map_err(|message| fail(&message))?,
    };
    if kind == Kind::Label && pattern.has_variables() {
        return Err(fail("a LABEL cannot define or use a variable"));
    }
    Ok(Directive { line, text, kind, pattern })
}
