//! An image's `copy` entries, laid over each other into one set of files.

use std::collections::BTreeMap;

use crate::base::error::Result;
use crate::base::text;
use crate::error;
use crate::manifest::spec::ImageSpec;
use crate::project::{Known, Project};
use crate::source::tree::{self, Located};

#[derive(Default)]
pub struct Copies {
    /// By their path in the image, without its first slash.
    pub files: BTreeMap<String, Located>,
    /// Each entry's `to`, in the same form: a folder, or the one file that it copies.
    pub roots: Vec<String>,
}

impl Copies {
    /// The folders that the files are copied into.
    pub fn folders(&self) -> Vec<String> {
        let folder = |root: &String| {
            if self.files.contains_key(root) {
                root.rsplit_once('/').map_or("", |(parent, _)| parent).to_owned()
            } else {
                root.clone()
            }
        };
        self.roots.iter().map(folder).collect()
    }
}

pub fn gather(project: &Project<'_>, images: &[&ImageSpec], known: &Known<'_>) -> Result<Copies> {
    let mut copies = Copies::default();
    for copy in images.iter().flat_map(|image| &image.copy) {
        let (root, tree) = project.source_tree(&copy.source, &known.require(&copy.source)?)?;
        let mut selected = tree::select(&tree, &root, &copy.from).peekable();
        let mut to = copy.to[1..].to_owned();
        match selected.peek() {
            None if copy.from.is_empty() => project
                .session
                .reporter
                .warn(format!("{} has no files, so nothing is copied to {}", copy.source, copy.to)),
            None => {
                let folders = tree
                    .entries
                    .keys()
                    .flat_map(|path| path.match_indices('/').map(|(slash, _)| &path[..slash]).chain([path.as_str()]));
                let help = text::nearest(&copy.from, folders)
                    .map_or("check that it is not excluded".to_owned(), |near| format!("did you mean `{near}`?"));
                return Err(error!("{} has no `{}`", copy.source, copy.from).at(&copy.place).help(help));
            }
            Some(("", file)) if copy.into_folder => {
                to = join(&to, &file.path.file_name().unwrap_or_default().to_string_lossy())
            }
            Some(_) => {}
        }
        copies.files.extend(selected.map(|(rest, file)| (join(&to, rest), file)));
        copies.roots.push(to);
        let above = |path: &String| {
            path.match_indices('/')
                .map(|(slash, _)| &path[..slash])
                .find(|above| copies.files.contains_key(*above))
                .map(str::to_owned)
        };
        if let Some(both) = copies.files.keys().find_map(above) {
            return Err(error!("/{both} would be both a file and a folder")
                .at(&copy.place)
                .help("to put a file inside a folder, end `to` with `/`"));
        }
    }
    Ok(copies)
}

fn join(folder: &str, rest: &str) -> String {
    format!("{folder}/{rest}").trim_matches('/').to_owned()
}
