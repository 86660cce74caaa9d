//! Layers that go through the pinned compressor, and plain tars.

use std::io::{Read, Write};

use flate2::CrcWriter;

use super::headers::{self, Headers, Kind};
use super::{GZIP_HEADER, Layer, gzip_trailer};
use crate::archive::compression::Deflater;
use crate::digest::Hashing;
use crate::error::Result;
use crate::report::Progress;
use crate::rootfs::{Folders, Item};
use crate::store::Store;
use crate::system::process;

/// Compressing is the slowest part of a build, and the higher levels save little.
const LEVEL: u32 = 3;

/// `items` come in the order of their paths in the image, which have no first slash.
pub fn write_items<'a>(
    store: &Store,
    items: impl IntoIterator<Item = (&'a String, &'a Item)>,
    folders: &Folders,
    progress: &Progress,
) -> Result<Layer> {
    compress(store, |tar| write_tar(&mut progress.writer(tar), items, folders))
}

/// The layer of a tar that something else wrote.
pub fn write_stream(store: &Store, mut tar: impl Read) -> Result<Layer> {
    compress(store, |output| Ok(std::io::copy(&mut tar, output).map(drop)?))
}

pub fn write_tar<'a>(
    tar: &mut impl Write,
    items: impl IntoIterator<Item = (&'a String, &'a Item)>,
    folders: &Folders,
) -> Result<()> {
    let mut headers = Headers::new(folders.clone());
    for (path, item) in items {
        process::check_interrupt()?;
        let kind = match item {
            Item::File(attributes, content) => Kind::File { size: content.size(), attributes: *attributes },
            Item::Symlink(target) => Kind::Symlink(target),
            Item::Folder(attributes) => Kind::Folder(*attributes),
            Item::Whiteout => Kind::Whiteout,
        };
        tar.write_all(&headers.entry(path, &kind)?)?;
        if let Item::File(_, content) = item {
            content.copy_to(&mut *tar)?;
            tar.write_all(headers::padding(content.size()))?;
        }
    }
    Ok(tar.write_all(&headers::END)?)
}

fn compress(store: &Store, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Layer> {
    let mut output = store.writer()?;
    output.write_all(&GZIP_HEADER)?;
    let mut tar = Hashing::new(CrcWriter::new(Deflater::new(output, LEVEL)));
    write(&mut tar)?;
    let (diff_id, size, checked) = tar.finish();
    let crc = checked.crc().sum();
    let mut output = checked.into_inner().finish()?;
    output.write_all(&gzip_trailer(crc, size))?;
    Ok(Layer { blob: store.commit(output)?, diff_id })
}
