//! Errors that point into source text, and their rendering with the offending lines. The IR and the language share
//! them.

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use lalrpop_util::ParseError;

use crate::Reason;

/// A range of bytes in the source text. The empty range at 0 means "nowhere".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Span {
        Span { start, end }
    }

    pub fn to(self, last: Span) -> Span {
        Span::new(self.start, last.end)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub reason: Reason,
    pub message: String,
    pub span: Span,
    /// Notes to show under `span` or under other spans.
    pub labels: Vec<(Span, String)>,
    pub help: Option<String>,
}

impl Diagnostic {
    /// A mistake in the text at `span`.
    pub fn new(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic { reason: Reason::Invalid, message: message.into(), span, labels: Vec::new(), help: None }
    }

    /// The text at `span` is past a limit on size or nesting.
    pub fn limit(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(span, message).because(Reason::Limit)
    }

    /// The text at `span` is valid, but the target cannot do it.
    pub fn unsupported(span: Span, message: impl Into<String>) -> Diagnostic {
        Diagnostic::new(span, message).because(Reason::Unsupported)
    }

    pub fn because(self, reason: Reason) -> Diagnostic {
        Diagnostic { reason, ..self }
    }

    pub fn label(mut self, span: Span, label: impl Into<String>) -> Diagnostic {
        self.labels.push((span, label.into()));
        self
    }

    pub fn help(mut self, help: impl Into<String>) -> Diagnostic {
        self.help = Some(help.into());
        self
    }

    /// Adds help for a misspelt `name`: the nearest candidate, or else a list of them all, introduced by the plural
    /// `kind`.
    pub fn suggest<'a>(self, name: &str, kind: &str, candidates: impl IntoIterator<Item = &'a str>) -> Diagnostic {
        let candidates: Vec<&str> = candidates.into_iter().collect();
        match closest(name, candidates.iter().copied()) {
            Some(candidate) => self.help(format!("did you mean `{candidate}`?")),
            None if candidates.is_empty() || candidates.len() > 20 => self,
            None => self.help(format!("the {kind} are `{}`", candidates.join("`, `"))),
        }
    }

    /// The message, with the lines of `source` that it is about.
    pub fn render(&self, path: &str, source: &str) -> String {
        let mut group = Level::ERROR.primary_title(&self.message).elements(self.snippet(path, source));
        if let Some(help) = &self.help {
            group = group.element(Level::HELP.message(help));
        }
        Renderer::plain().render(&[group])
    }

    fn snippet<'a>(&'a self, path: &'a str, source: &'a str) -> Option<Snippet<'a, annotate_snippets::Annotation<'a>>> {
        let range = |span: Span| span.start.min(source.len())..span.end.min(source.len());
        let primary_label = self.labels.iter().find(|(span, _)| *span == self.span).map(|(_, label)| label.as_str());
        let others = self.labels.iter().filter(|(span, _)| *span != self.span);
        (self.span != Span::default()).then(|| {
            Snippet::source(source)
                .path(path)
                .annotation(AnnotationKind::Primary.span(range(self.span)).label(primary_label))
                .annotations(others.map(|(span, label)| AnnotationKind::Context.span(range(*span)).label(label)))
        })
    }
}

/// The candidate that `name` is most likely a misspelling of.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = name.chars().count() / 3;
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 4 && name.len() < 100)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

/// Turns a parser's error into a diagnostic. A terminal whose name in the grammar holds a space, such as "a name", is
/// shown as it is.
pub fn syntax_error<Token>(error: ParseError<usize, Token, Diagnostic>, source: &str) -> Diagnostic {
    let (span, expected) = match error {
        ParseError::User { error } => return error,
        ParseError::InvalidToken { location } => (Span::new(location, location), Vec::new()),
        ParseError::UnrecognizedEof { location, expected } => (Span::new(location, location), expected),
        ParseError::UnrecognizedToken { token: (start, _, end), expected } => (Span::new(start, end), expected),
        ParseError::ExtraToken { token: (start, _, end) } => (Span::new(start, end), Vec::new()),
    };
    let found = match &source[span.start..span.end] {
        "" => "end of the text".to_string(),
        text if text.trim().is_empty() => "end of the line".to_string(),
        text => format!("`{}`", text.lines().next().unwrap_or(text).chars().take(40).collect::<String>()),
    };
    let describe = |terminal: &String| match terminal.trim_matches('"') {
        words if words.contains(' ') => words.to_string(),
        symbol => format!("`{symbol}`"),
    };
    let diagnostic = Diagnostic::new(span, format!("unexpected {found}"));
    match expected.iter().map(describe).collect::<Vec<_>>().as_slice() {
        [] => diagnostic,
        [only] => diagnostic.help(format!("expected {only}")),
        [others @ .., last] => diagnostic.help(format!("expected {} or {last}", others.join(", "))),
    }
}
