//! Git, through the user's own `git` and so with their credentials and mirrors.
//!
//! Files are read from the object database, never checked out, so line-ending settings and filters cannot change them.

pub mod commits;
pub mod patterns;
pub mod submodules;
pub mod work_tree;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;

use super::http::Http;
use crate::digest::{Digest, Fields};
use crate::error::{Context, Result};
use crate::secret::public_address;
use crate::store::{Blob, Store, files};
use crate::system::process::{self, Running};
use crate::text;
use crate::{bail, error};

/// The mode of a submodule in a tree or the index.
const GITLINK_MODE: &str = "160000";

/// A remote repository, and the part of it that the cache holds.
pub struct Repository<'a> {
    http: &'a Http,
    store: &'a Store,
    url: &'a str,
    mirror: PathBuf,
}

pub fn is_commit(rev: &str) -> bool {
    matches!(rev.len(), 40 | 64) && rev.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_local(url: &str) -> bool {
    url.starts_with('/') || url.starts_with("file:")
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    // A hook or alias that calls mxb has these set for its own repository.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"] {
        command.env_remove(name);
    }
    // Git 3 makes repositories of SHA-256, which cannot fetch from the others. An older one knows no `--object-format`.
    command.env("GIT_DEFAULT_HASH", "sha1");
    command.env("GIT_TERMINAL_PROMPT", "0").env("LC_ALL", "C").arg("-C").arg(folder);
    command.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    command
}

/// Runs git with `input` as its standard input, and returns its standard output in a file.
fn filter(command: &mut Command, input: impl Read) -> Result<File> {
    filter_allowing(command, input, 0)
}

/// As [`filter`], for a command whose exit `code` is no failure either.
fn filter_allowing(command: &mut Command, mut input: impl Read, code: i32) -> Result<File> {
    let (mut given, mut output, mut said) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    std::io::copy(&mut input, &mut given).and_then(|_| given.rewind())?;
    let status = Running::start(command.stdin(given).stdout(output.try_clone()?).stderr(said.try_clone()?))?.wait()?;
    said.rewind().and_then(|()| output.rewind())?;
    if status.success() || status.code() == Some(code) {
        return Ok(output);
    }
    Err(error!("git: {}", std::io::read_to_string(said)?.trim()))
}

/// Each of `paths` at `rev` of a repository on this machine, if it is a file there. A path starts at its top.
pub fn read(folder: &Path, rev: &str, paths: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
    let requests = paths.iter().map(|path| format!("{rev}:{}\n", path.as_ref()));
    let requests: String = [format!("{rev}^{{commit}}\n")].into_iter().chain(requests).collect();
    let mut answers = BufReader::new(filter(git(folder).args(["cat-file", "--batch"]), requests.as_bytes())?);
    let mut next = || -> Result<Option<Vec<u8>>> {
        let mut header = String::new();
        answers.read_line(&mut header)?;
        let Some(size) = header.trim_end().rsplit(' ').next().and_then(|size| size.parse::<u64>().ok()) else {
            return Ok(None);
        };
        let mut content = Vec::new();
        (&mut answers).take(size + 1).read_to_end(&mut content)?;
        Ok(content.pop().map(|_| content))
    };
    next()?.ok_or_else(|| error!("{} has no revision `{rev}`", folder.display()))?;
    paths.iter().map(|_| next()).collect()
}

/// The top of the work tree that holds `folder`, and the paths of the files at `rev`.
pub fn list(folder: &Path, rev: &str) -> Result<(PathBuf, Vec<String>)> {
    let top =
        PathBuf::from(process::succeed(git(folder).args(["rev-parse", "--show-toplevel"]))?.trim_end_matches('\n'));
    let listing = process::succeed(git(&top).args(["ls-tree", "-r", "-z", "--name-only", "--end-of-options", rev]))?;
    Ok((top, listing.split_terminator('\0').map(str::to_owned).collect()))
}

/// Under this key, the cache names a pack that should hold `commit`. Git checks it, so a wrong one costs only time.
pub fn pack_key(commit: &str) -> Digest {
    Fields::new().set("commit", commit).key("git-pack/1")
}

impl<'a> Repository<'a> {
    pub fn new(http: &'a Http, store: &'a Store, url: &'a str) -> Self {
        let name = Fields::new().set("url", public_address(url)).key("git-mirror/1");
        Self { http, store, url, mirror: store.tree_path(&name) }
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        process::succeed(git(&self.mirror).arg("--git-dir=.").args(arguments))
    }

    /// Keeps other processes out of the mirror.
    fn lock(&self) -> Result<files::FileLock> {
        self.store.lock(&Fields::new().set("path", self.mirror.display()).key("git-lock/1"))
    }

    fn create(&self) -> Result<()> {
        if !self.mirror.join("objects").exists() {
            files::create_folder(&self.mirror)?;
            process::succeed(git(&self.mirror).args(["init", "--quiet", "--bare", "--template="]))
                .map_err(|error| error.help("git sources need `git` on PATH"))?;
        }
        Ok(())
    }

    /// Tries `work` once more on a new mirror, if it fails on one that is damaged or that a killed git has left locked.
    fn healing<T>(&self, work: impl Fn() -> Result<T>) -> Result<T> {
        let _lock = self.lock()?;
        self.create().and_then(|()| work()).or_else(|error| {
            let mut files = walkdir::WalkDir::new(&self.mirror).into_iter().flatten();
            let is_locked = files.any(|file| file.path().extension().is_some_and(|ending| ending == "lock"));
            if (!is_locked && self.run(&["fsck", "--no-dangling"]).is_ok()) || process::interrupted() {
                return Err(error);
            }
            files::remove_folder(&self.mirror).and_then(|()| self.create()).and_then(|()| work())
        })
    }

    fn talk(&self, arguments: &[&str]) -> Result<String> {
        let address = public_address(self.url);
        let is_local = is_local(self.url);
        if !is_local {
            self.http.require_online(format!("the repository {address}"))?;
        }
        let (_permit, mut command) = (self.http.pool.acquire()?, git(&self.mirror));
        // Git reports the progress of a fetch only if it keeps the pack whole. Its HTTP helper outlives a kill, but not a stall.
        let stall = format!("http.lowSpeedTime={}", self.http.timeout.as_secs());
        command.args(["--git-dir=.", "-c", "fetch.unpackLimit=1", "-c", "http.lowSpeedLimit=1", "-c", &stall]);
        process::succeed_within(command.args(arguments), if is_local { Duration::MAX } else { self.http.timeout })
            .context(|| format!("cannot read {address}"))
            .map_err(|error| error.or_help(format!("check that `git ls-remote {address}` works without a prompt")))
    }

    fn fetch_all(&self) -> Result<()> {
        // FETCH_HEAD would keep the address, with any token in it.
        let mut arguments = vec!["fetch", "--progress", "--force", "--no-write-fetch-head"];
        arguments.extend(self.mirror.join("shallow").exists().then_some("--unshallow"));
        arguments.extend(["--", self.url, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"]);
        self.talk(&arguments).map(drop)
    }

    fn commit_of(&self, rev: &str) -> Option<String> {
        Some(
            self.run(&["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{rev}^{{commit}}")])
                .ok()?
                .trim()
                .to_owned(),
        )
    }

    /// The commit that a tag, branch or commit names. With `as_of`, a branch gives the commit that it had then.
    pub fn resolve(&self, rev: Option<&str>, as_of: Option<Timestamp>) -> Result<String> {
        self.healing(|| self.commit_at(rev.unwrap_or("HEAD"), as_of))
    }

    /// The commits that lead from `old` to `new` along first parents, without those two.
    pub fn commits_between(&self, old: &str, new: &str) -> Result<Vec<String>> {
        self.healing(|| {
            self.fetch_all()?;
            self.fetch_commit(old)?;
            self.fetch_commit(new)?;
            let range = format!("{old}..{new}");
            let listing = self.run(&["rev-list", "--first-parent", "--ancestry-path", "--reverse", &range])?;
            Ok(listing.lines().filter(|commit| *commit != new).map(str::to_owned).collect())
        })
    }

    fn commit_at(&self, rev: &str, as_of: Option<Timestamp>) -> Result<String> {
        if is_commit(rev) {
            let commit = rev.to_ascii_lowercase();
            return self.fetch_commit(&commit).map(|()| commit);
        }
        let listing = self.talk(&["ls-remote", "--", self.url])?;
        let refs: Vec<(&str, &str)> = listing.lines().filter_map(|line| line.split_once('\t')).collect();
        let names = [
            format!("refs/tags/{rev}^{{}}"),
            format!("refs/tags/{rev}"),
            format!("refs/heads/{rev}"),
            format!("{rev}^{{}}"),
            rev.to_owned(),
        ];
        let found = names.iter().find_map(|name| refs.iter().find(|(_, candidate)| candidate == name));
        match (found, as_of) {
            (Some((commit, name)), Some(date)) if !name.starts_with("refs/tags/") => {
                self.fetch_all()?;
                let earlier = self.run(&["rev-list", "-1", "--first-parent", &format!("--before={date}"), commit])?;
                match earlier.trim() {
                    "" => Err(error!("`{rev}` has no commit before {date}").help("give a later --as-of")),
                    commit => Ok(commit.to_owned()),
                }
            }
            (Some((commit, _)), _) => Ok((*commit).to_owned()),
            (None, _) => {
                // `git describe` ends with `-g` and the start of a commit.
                let short = rev.rsplit_once("-g").map_or(rev, |(_, short)| short);
                if short.len() >= 4 && short.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    self.fetch_all()?;
                    if let Some(commit) = self.commit_of(short) {
                        return Ok(commit);
                    }
                }
                let short = refs
                    .iter()
                    .filter_map(|(_, name)| name.strip_prefix("refs/tags/").or(name.strip_prefix("refs/heads/")));
                let help = text::suggest(rev, short.filter(|name| !name.ends_with('}')));
                Err(error!("{} has no tag, branch or commit `{rev}`", public_address(self.url)).help(help))
            }
        }
    }

    fn fetch_commit(&self, commit: &str) -> Result<()> {
        if !is_commit(commit) {
            bail!("`{commit}` is not a full commit id");
        }
        if self.commit_of(commit).is_some() || self.unpack(commit).is_some() {
            return Ok(());
        }
        // Not every server hands out a commit by its id.
        let wanted = format!("{commit}:refs/mxb/{commit}");
        if self.talk(&["fetch", "--progress", "--no-write-fetch-head", "--depth=1", "--", self.url, &wanted]).is_err() {
            self.fetch_all()?;
        }
        self.commit_of(commit).map(drop).ok_or_else(|| {
            error!("{} has no commit {commit}", public_address(self.url))
                .help("if its history was rewritten, run `mxb lock --upgrade NAME`")
        })
    }

    /// As [`read`], at what `rev` is now.
    pub fn read(&self, rev: Option<&str>, paths: &[&str]) -> Result<Vec<Option<Vec<u8>>>> {
        let commit = self.resolve(rev, None)?;
        self.healing(|| self.fetch_commit(&commit).and_then(|()| read(&self.mirror, &commit, paths)))
    }

    /// Stores `commit` with its files and without its history.
    pub fn pack(&self, commit: &str) -> Result<Blob> {
        self.store.memo(
            &pack_key(commit),
            |pack| self.store.has(pack),
            || {
                self.healing(|| {
                    self.fetch_commit(commit)?;
                    let objects = self.run(&["rev-list", "--objects", "--no-object-names", "--no-walk", commit])?;
                    let mut writer = self.store.writer()?;
                    writer.drain(filter(
                        git(&self.mirror).args(["--git-dir=.", "pack-objects", "--quiet", "--stdout"]),
                        objects.as_bytes(),
                    )?)?;
                    self.store.commit(writer)
                })
            },
        )
    }

    /// Takes `commit` from its pack, if the cache has one.
    fn unpack(&self, commit: &str) -> Option<()> {
        let pack = self.store.open(&self.store.record::<Blob>(&pack_key(commit))?.digest).ok()?;
        let (shallow, earlier) =
            (self.mirror.join("shallow"), std::fs::read(self.mirror.join("shallow")).unwrap_or_default());
        files::write(&shallow, &[&earlier, commit.as_bytes(), b"\n"].concat()).ok()?;
        let indexed = filter(git(&self.mirror).args(["--git-dir=.", "index-pack", "--stdin", "--strict"]), pack);
        if indexed.is_ok() && self.run(&["update-ref", &format!("refs/mxb/{commit}"), commit]).is_ok() {
            return Some(());
        }
        self.store.forget(&pack_key(commit));
        let _ =
            if earlier.is_empty() { std::fs::remove_file(shallow).ok() } else { files::write(&shallow, &earlier).ok() };
        None
    }

    /// Writes the files of `commit` into `folder`. Each submodule is an empty folder, as in a new checkout.
    pub fn export(&self, commit: &str, folder: &Path) -> Result<()> {
        self.healing(|| self.write_files(commit, folder))
    }

    fn write_files(&self, commit: &str, folder: &Path) -> Result<()> {
        self.fetch_commit(commit)?;
        let listing = self.run(&["ls-tree", "-r", "-z", commit])?;
        let mut reader = Running::start(
            git(&self.mirror)
                .args(["--git-dir=.", "cat-file", "--batch"])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null()),
        )?;
        let (Some(mut requests), Some(answers)) = (reader.child.stdin.take(), reader.child.stdout.take()) else {
            bail!("git has no pipes")
        };
        let mut answers = BufReader::new(answers);
        let mut links = Vec::new();
        for (about, path) in listing.split('\0').filter_map(|line| line.split_once('\t')) {
            let [mode, kind, object] = about.split(' ').collect::<Vec<_>>()[..] else {
                bail!("git listed `{about}`, which mxb cannot read")
            };
            if !text::is_safe_path(path) || path.split('/').any(|part| part.eq_ignore_ascii_case(".git")) {
                bail!("commit {commit} holds the unsafe path `{path}`");
            }
            if kind != "blob" {
                files::create_folder(&folder.join(path))?;
                continue;
            }
            let mut header = String::new();
            writeln!(requests, "{object}")
                .and_then(|()| answers.read_line(&mut header))
                .context(|| "cannot read from git")?;
            let size = header.trim().rsplit(' ').next().and_then(|size| size.parse().ok());
            let mut content = (&mut answers).take(size.ok_or_else(|| error!("git cannot read `{path}`: {header}"))?);
            if mode == "120000" {
                links.push((std::io::read_to_string(&mut content)?, folder.join(path)));
            } else {
                let target = folder.join(path);
                std::io::copy(&mut content, &mut files::create(&target, mode == "100755")?)
                    .on_path("write", &target)?;
            }
            if content.limit() > 0 {
                bail!("git stopped in the middle of `{path}`");
            }
            answers.read_exact(&mut [0])?;
        }
        files::symlinks_within(folder, &links)
    }

    /// Makes an export a repository of one commit, for build backends that ask git for a version.
    pub fn attach(&self, commit: &str, tag: Option<&str>, folder: &Path) -> Result<()> {
        self.healing(|| self.fetch_commit(commit))?;
        let _lock = self.lock()?;
        let mirror = format!("file://{}", self.mirror.display());
        let fetch =
            ["-c", "uploadpack.allowAnySHA1InWant=true", "fetch", "--quiet", "--no-tags", "--depth=1", &mirror, commit];
        let tag = tag.map(|tag| format!("refs/tags/{tag}"));
        let tag = tag.as_ref().map(|tag| ["update-ref", tag, commit]);
        let steps = [&["init", "--quiet", "--template="][..], &fetch, &["reset", "--quiet", commit]];
        steps
            .into_iter()
            .chain(tag.as_ref().map(|step| &step[..]))
            .try_for_each(|step| process::succeed(git(folder).args(step)).map(drop))
    }
}
