//! The one error type: a cause, optionally a place in a file, and a next step.

pub mod place;

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use miette::{Diagnostic, LabeledSpan, SourceCode};

use crate::error::place::Place;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Class {
    #[default]
    Failure,
    /// The command line is wrong.
    Misuse,
    Interrupted,
    /// A server could not be reached, which may pass.
    Outage,
    /// A server said no, with this HTTP status.
    Refused(u16),
    /// The bytes that came are not those that were asked for.
    Damaged,
    /// Something has left the cache, or was removed as damaged. A new plan makes it again.
    Evicted,
    /// A run has lost one of its hosts, and can start again once that is back.
    HostLost,
}

#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, Default)]
struct Details {
    message: String,
    help: Option<String>,
    place: Option<Place>,
    class: Class,
    /// Of the I/O error that caused it.
    io_kind: Option<io::ErrorKind>,
    os_code: Option<i32>,
    /// Further errors found in the same pass.
    others: Vec<Error>,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self(Box::new(Details { message: message.into(), ..Details::default() }))
    }

    /// Refuses a stored file of a later format than `known`. Such a file names the first version of `mxb` that reads it.
    pub fn refuse_newer(file: &serde_json::Value, known: u32) -> Result<()> {
        let Some(format) = file["format"].as_u64().filter(|format| *format > known.into()) else { return Ok(()) };
        let version = file["requires-mxb"].as_str().or(file["writer"].as_str());
        let help =
            version.map_or("install a newer mxb".to_owned(), |version| format!("install mxb {version} or later"));
        Err(Self::new(format!("it has format {format}, and this mxb reads format {known}")).help(help))
    }

    pub fn interrupted() -> Self {
        Self::new("interrupted").class(Class::Interrupted)
    }

    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Adds a next step, unless the error already has a more specific one.
    #[must_use]
    pub fn or_help(mut self, help: impl Into<String>) -> Self {
        self.0.help.get_or_insert_with(|| help.into());
        self
    }

    /// Points at a place, unless the error already has a more specific one.
    #[must_use]
    pub fn at(mut self, place: &Place) -> Self {
        self.0.place.get_or_insert_with(|| place.clone());
        self
    }

    #[must_use]
    pub fn class(mut self, class: Class) -> Self {
        self.0.class = class;
        self
    }

    #[must_use]
    pub fn evicted(self) -> Self {
        self.class(Class::Evicted).help("run the command again")
    }

    #[must_use]
    pub fn within(mut self, context: impl Display) -> Self {
        for error in &mut self.0.others {
            error.0.message = format!("{context}: {error}");
        }
        self.0.message = format!("{context}: {self}");
        self
    }

    pub fn is(&self, class: Class) -> bool {
        self.0.class == class
    }

    /// The kind of the I/O error that caused it, if one did.
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.0.io_kind
    }

    /// The `errno` that caused it. It tells apart what one kind covers, such as `EPERM` and `EACCES`.
    pub fn os_code(&self) -> Option<i32> {
        self.0.os_code
    }

    /// Whether a disk, or the user's share of one, has no room left.
    pub fn is_disk_full(&self) -> bool {
        matches!(self.io_kind(), Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
    }

    pub fn advice(&self) -> Option<&str> {
        self.0.help.as_deref()
    }

    pub fn place(&self) -> Option<&Place> {
        self.0.place.as_ref()
    }

    /// Orders errors as in their files, and tells two of them apart.
    pub fn position(&self) -> (Option<(String, usize)>, String) {
        (self.place().map(|place| (place.file.name().to_owned(), place.span.start)), self.0.message.clone())
    }

    /// Fails with all of `errors` at once, in file order, if there are any.
    pub fn all(errors: Vec<Error>) -> Result<()> {
        let mut errors: Vec<Error> = errors.into_iter().flat_map(Error::flatten).collect();
        errors.sort_by_cached_key(Error::position);
        errors.dedup_by(|a, b| a.position() == b.position());
        let mut errors = errors.into_iter();
        let Some(mut first) = errors.next() else { return Ok(()) };
        first.0.others = errors.collect();
        Err(first)
    }

    /// This error and those found with it, each on its own.
    pub fn flatten(mut self) -> Vec<Error> {
        let others = std::mem::take(&mut self.0.others);
        std::iter::once(self).chain(others).collect()
    }
}

type Cause = dyn std::error::Error + 'static;

/// An error and each of its causes, the outermost first.
pub fn causes(error: &Cause) -> impl Iterator<Item = &Cause> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        // Its `source` skips the error that it wraps.
        Some(error) => error.get_ref().map(|wrapped| wrapped as &Cause),
        None => error.source(),
    })
}

/// The kind and the `errno` of an I/O error, in each of the types that stand for one.
fn as_io(error: &Cause) -> Option<(io::ErrorKind, Option<i32>)> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return Some((error.kind(), error.raw_os_error()));
    }
    if let Some(errno) = error.downcast_ref::<rustix::io::Errno>() {
        return Some((errno.kind(), Some(errno.raw_os_error())));
    }
    let kind = error.downcast_ref::<serde_json::Error>()?.io_error_kind()?;
    Some((kind, None))
}

/// Any standard error converts, with its chain of causes.
impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in causes(&error).skip(1) {
            let text = cause.to_string();
            if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
        }
        let mut converted = Self::new(message);
        if let Some((kind, os_code)) = causes(&error).filter_map(as_io).last() {
            converted.0.io_kind = Some(kind);
            converted.0.os_code = os_code;
        }
        if converted.is_disk_full() {
            return converted
                .help("free some space; `mxb gc --max-size SIZE` shrinks the cache, and MXB_CACHE_DIR moves it");
        }
        converted
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

/// An [`Error`] as miette sees it. `Error` cannot itself be a standard error and convert from all of them.
#[derive(Debug)]
pub struct Rendered<'a>(pub &'a Error);

impl Display for Rendered<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self.0, formatter)
    }
}

impl std::error::Error for Rendered<'_> {}

impl Diagnostic for Rendered<'_> {
    fn help<'a>(&'a self) -> Option<Box<dyn Display + 'a>> {
        Some(Box::new(self.0.0.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(&self.0.0.place.as_ref()?.file.source)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        let span = self.0.0.place.as_ref()?.span.clone();
        Some(Box::new(std::iter::once(LabeledSpan::new_primary_with_span(None, span))))
    }
}

pub trait Context<T> {
    /// Says what was being done when the error happened.
    fn context<C: Display>(self, context: impl FnOnce() -> C) -> Result<T>;

    /// Names the file that an I/O error is about.
    fn on_path(self, verb: &str, path: &Path) -> Result<T>
    where
        Self: Sized,
    {
        self.context(|| format!("cannot {verb} {}", path.display()))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<C: Display>(self, context: impl FnOnce() -> C) -> Result<T> {
        self.map_err(|error| error.into().within(context()))
    }
}

#[macro_export]
macro_rules! error {
    ($($argument:tt)*) => { $crate::error::Error::new(format!($($argument)*)) };
}

#[macro_export]
macro_rules! bail {
    ($($argument:tt)*) => { return Err($crate::error!($($argument)*)) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_disk_is_known_through_wrappers_and_context() {
        let full = || io::Error::from_raw_os_error(libc::ENOSPC);
        let errors = [
            Error::from(full()),
            Error::from(io::Error::other(full())),
            Error::from(serde_json::Error::io(full())),
            Error::from(rustix::io::Errno::DQUOT),
        ];
        for error in errors {
            let error = error.within("cannot write");
            assert!(error.is_disk_full(), "{error}");
            assert!(error.advice().unwrap().contains("mxb gc"));
        }
    }

    #[test]
    fn words_in_a_message_decide_nothing() {
        let error = Error::from(io::Error::other("cannot open `No space left on device.txt`"));
        assert!(!error.is_disk_full());
        assert_eq!(error.advice(), None);
    }

    #[test]
    fn the_errno_is_kept() {
        let error = Error::from(io::Error::from_raw_os_error(libc::EPERM)).within("cannot start");
        assert_eq!(error.io_kind(), Some(io::ErrorKind::PermissionDenied));
        assert_eq!(error.os_code(), Some(libc::EPERM));
    }
}
