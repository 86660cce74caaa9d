//! A git repository on disk.

use std::path::PathBuf;
use std::process::Command;

use super::{Ran, write};

pub struct Repository {
    pub folder: PathBuf,
}

impl Repository {
    pub fn new(folder: PathBuf) -> Self {
        std::fs::create_dir_all(&folder).unwrap();
        let repository = Self { folder };
        repository.git(&["init", "--quiet", "--initial-branch=main"]);
        repository
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.folder.display())
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        self.git_at("2026-01-01T00:00:00Z", arguments)
    }

    fn git_at(&self, time: &str, arguments: &[&str]) -> String {
        let mut command = Command::new("git");
        command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
        command.envs([("GIT_AUTHOR_DATE", time), ("GIT_COMMITTER_DATE", time)]).current_dir(&self.folder);
        Ran::of(command.args(["-c", "user.name=tests", "-c", "user.email=tests@example.com"]).args(arguments))
            .ok()
            .stdout
            .trim()
            .to_owned()
    }

    /// Commits `files` at `time`, and returns the commit.
    pub fn commit(&self, time: &str, files: &[(&str, &str)]) -> String {
        files.iter().for_each(|(path, content)| write(&self.folder.join(path), content));
        self.git(&["add", "--all"]);
        self.git_at(time, &["commit", "--quiet", "--allow-empty", "--message=change"]);
        self.git(&["rev-parse", "HEAD"])
    }
}
