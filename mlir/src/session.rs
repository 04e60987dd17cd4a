//! Wraps an MLIR context so that its errors become values. MLIR reports errors to a diagnostic handler, and its calls
//! return only a failure flag, so the session records the first error to send in the reply.

use std::cell::RefCell;
use std::rc::Rc;

use melior::Context;
use melior::diagnostic::DiagnosticSeverity;
use melior::dialect::DialectRegistry;
use melior::ir::{Location, Module};
use melior::pass::PassManager;
use melior::utility::{parse_pass_pipeline, register_all_dialects, register_all_passes};
use sparsec_mlir_messages::{LineColumn, MlirError, Reply};

pub struct MlirSession {
    pub context: Context,
    first_error: Rc<RefCell<Option<MlirError>>>,
}

impl MlirSession {
    pub fn new() -> MlirSession {
        let registry = DialectRegistry::new();
        register_all_dialects(&registry);
        register_all_passes();
        let (context, first_error) = (Context::new_with_registry(&registry, false), Rc::<RefCell<_>>::default());
        let handler_error: Rc<RefCell<Option<MlirError>>> = first_error.clone();
        context.attach_diagnostic_handler(move |diagnostic| {
            if matches!(diagnostic.severity(), DiagnosticSeverity::Error) {
                let error = || MlirError { message: diagnostic.to_string(), place: place(diagnostic.location()) };
                handler_error.borrow_mut().get_or_insert_with(error);
            }
            true
        });
        MlirSession { context, first_error }
    }

    /// Takes the first error that MLIR reported. If there was none, returns an error with `message`.
    pub fn error(&self, message: &str) -> MlirError {
        self.first_error.take().unwrap_or_else(|| MlirError { message: message.into(), place: None })
    }

    /// Fails if MLIR has reported an error.
    pub fn check(&self) -> Reply<()> {
        self.first_error.take().map_or(Ok(()), Err)
    }

    pub fn parse(&self, text: &str) -> Reply<Module<'_>> {
        // melior converts the text to a C string, which cannot contain a NUL.
        if text.contains('\0') {
            return Err(self.error("the text holds a NUL character"));
        }
        Module::parse(&self.context, text).ok_or_else(|| self.error("the text cannot be parsed"))
    }

    pub fn transform(&self, module: &mut Module, passes: &str) -> Reply<()> {
        let manager = PassManager::new(&self.context);
        parse_pass_pipeline(manager.as_operation_pass_manager(), &format!("builtin.module({passes})"))
            .and_then(|()| manager.run(module))
            .map_err(|error| self.error(&error.to_string()))
    }
}

/// The line and column of `location` in the parsed text. Returns `None` for a location elsewhere, such as one that a
/// `loc(...)` in the text gave.
pub fn place(location: Location) -> Option<LineColumn> {
    let is_in_the_text = location.is_file_line_col_range()
        && matches!(location.file_line_col_range_filename().as_string_ref().as_str(), Ok("" | "-"));
    is_in_the_text
        .then(|| LineColumn(location.file_line_col_range_start_line(), location.file_line_col_range_start_column()))
}
