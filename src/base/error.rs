//! The one error type: a cause, optionally a place in a file, and a next step.

use std::fmt::{self, Display};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode};

use super::reach::Reach;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A file that a user wrote, kept so that errors can quote it.
#[derive(Debug)]
pub struct SourceFile {
    path: PathBuf,
    source: NamedSource<String>,
    /// Present if the file is part of a stranger's recipe.
    pub reach: Option<Arc<Reach>>,
}

impl SourceFile {
    pub fn new(path: &Path, shown_as: &str, text: String) -> Arc<Self> {
        Self::within(path, shown_as, text, None)
    }

    pub fn within(path: &Path, shown_as: &str, text: String, reach: Option<Arc<Reach>>) -> Arc<Self> {
        Arc::new(Self { path: path.to_owned(), source: NamedSource::new(shown_as, text), reach })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.source.name()
    }

    pub fn text(&self) -> &str {
        self.source.inner()
    }

    /// Each line, with its place.
    pub fn lines(self: &Arc<Self>) -> impl Iterator<Item = (&str, Place)> {
        self.text().split('\n').scan(0, |start, line| {
            let span = *start..*start + line.len();
            *start = span.end + 1;
            Some((line, Place { file: self.clone(), span }))
        })
    }
}

/// A span of a [`SourceFile`].
#[derive(Debug, Clone)]
pub struct Place {
    pub file: Arc<SourceFile>,
    pub span: Range<usize>,
}

impl Place {
    /// Where `part` is written within this place.
    pub fn narrow(&self, part: &str) -> Option<Place> {
        let start = self.span.start + self.file.text().get(self.span.clone())?.find(part)?;
        Some(Place { file: self.file.clone(), span: start..start + part.len() })
    }

    /// Fails if this is written in an included recipe, and that may not have what `ask` asks for.
    pub fn permit(&self, ask: impl FnOnce(&Reach) -> Result<()>) -> Result<()> {
        self.file.reach.as_deref().map_or(Ok(()), ask).map_err(|error| error.at(self))
    }

    /// Whether this is written in an included recipe.
    pub fn is_borrowed(&self) -> bool {
        self.file.reach.is_some()
    }

    /// Counted from 1.
    pub fn line(&self) -> usize {
        self.file.text().get(..self.span.start).map_or(1, |before| before.matches('\n').count() + 1)
    }

    /// Resolves a path written here, which is relative to the file that holds it.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let folder = self.file.path().parent().unwrap_or(Path::new("."));
        folder.join(path).components().collect()
    }
}

/// A value, and where the user wrote it.
#[derive(Debug, Clone)]
pub struct Placed<T> {
    pub value: T,
    pub place: Place,
}

impl<T> std::ops::Deref for Placed<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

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
}

#[derive(Debug, Clone)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, Default)]
struct Details {
    message: String,
    help: Option<String>,
    place: Option<Place>,
    class: Class,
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

/// Any standard error converts, with its chain of causes.
impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        let mut cause = error.source();
        while let Some(inner) = cause {
            let text = inner.to_string();
            if !message.contains(&text) {
                message = format!("{message}: {text}");
            }
            cause = inner.source();
        }
        let is_full = ["No space left on device", "Disk quota exceeded"].iter().any(|said| message.contains(said));
        let error = Self::new(message);
        if is_full {
            error.help("free some space; `mxb gc --max-size SIZE` shrinks the cache, and MXB_CACHE_DIR moves it")
        } else {
            error
        }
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
    ($($argument:tt)*) => { $crate::base::error::Error::new(format!($($argument)*)) };
}

#[macro_export]
macro_rules! bail {
    ($($argument:tt)*) => { return Err($crate::error!($($argument)*)) };
}
