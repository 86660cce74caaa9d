//! A layer of files from disk, through the pinned compressor.

use std::io::Write;

use flate2::CrcWriter;

use super::headers::{self, Folders, Headers, Kind};
use super::{GZIP_HEADER, Layer, gzip_trailer};
use crate::base::compression::Deflater;
use crate::base::digest::Hashing;
use crate::base::error::Result;
use crate::base::process;
use crate::base::report::Progress;
use crate::source::tree::{Entry, Located};
use crate::store::Store;

/// Compressing is the slowest part of a build, and the higher levels save little.
const LEVEL: u32 = 3;

/// `files` are sorted by their path in the image, without its first slash.
pub fn write_files(
    store: &Store,
    files: &[(&String, &Located)],
    folders: &Folders,
    progress: &Progress,
) -> Result<Layer> {
    let mut output = store.writer()?;
    output.write_all(&GZIP_HEADER)?;
    let mut tar = Hashing::new(CrcWriter::new(Deflater::new(output, LEVEL)));
    let mut headers = Headers::new(folders.clone());
    for (path, file) in files {
        process::check_interrupt()?;
        let kind = match &file.entry {
            Entry::File { content, executable } => Kind::File { size: content.size, executable: *executable },
            Entry::Symlink(target) => Kind::Symlink(target),
        };
        tar.write_all(&headers.entry(path, &kind)?)?;
        file.copy_to(&mut tar)?;
        tar.write_all(headers::padding(file.entry.size()))?;
        progress.advance(file.entry.size());
    }
    tar.write_all(&headers::END)?;
    let (diff_id, size, checked) = tar.finish();
    let crc = checked.crc().sum();
    let mut output = checked.into_inner().finish()?;
    output.write_all(&gzip_trailer(crc, size))?;
    Ok(Layer { blob: store.commit(output)?, diff_id })
}
