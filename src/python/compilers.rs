//! The Python processes that compile bytecode.
//!
//! What a process has seen shows in marshal's output. So each job gets one that has seen nothing else: a new one
//! for all of a wheel, or a fork of one that waits for the many small jobs of a list.

use std::io::{BufRead, BufReader, BufWriter, PipeReader, PipeWriter, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::Mutex;

use tempfile::TempDir;

use crate::error::{Context, Result};
use crate::store::{Store, files};
use crate::system::mutex::locked;
use crate::system::process::{self, Hold};

const COMPILER_OF_ALL: &str = include_str!("compile.py");
const COMPILER_OF_LISTED: &str = include_str!("compile_listed.py");
const JOB: &str = "job";

/// A module to compile.
pub struct Source {
    /// Its path in the image.
    pub installed: String,
    /// The file to write, below the job's folder.
    pub target: String,
    pub text: Vec<u8>,
}

fn command(python: &Path, script: &str, scratch: &Path, job: &Path) -> Command {
    let mut command = Command::new(python);
    command.args(["-S", "-c", script]).arg(job).current_dir(scratch).env_clear();
    command.envs([("PYTHONHASHSEED", "0"), ("PYTHONDONTWRITEBYTECODE", "1"), ("PYTHONUTF8", "1")]);
    // What has been imported, and how, shows in marshal's output. An empty prefix makes that the same everywhere.
    command.env("PYTHONPYCACHEPREFIX", scratch);
    // glibc would otherwise give back the memory of each syntax tree, and take it again for the next.
    command.envs([("MALLOC_TRIM_THRESHOLD_", "33554432"), ("MALLOC_MMAP_THRESHOLD_", "33554432")]);
    command
}

/// Has a new process do `job`, which `compile.py` describes.
pub fn compile_all(store: &Store, python: &Path, job: &serde_json::Value) -> Result<()> {
    let scratch = store.scratch()?;
    let file = scratch.path().join("job.json");
    std::fs::write(&file, job.to_string()).on_path("write", &file)?;
    process::succeed(&mut command(python, COMPILER_OF_ALL, scratch.path(), &file)).map(drop)
}

/// The processes of `compile_listed.py` that wait for a job, all of one interpreter.
#[derive(Default)]
pub struct Compilers {
    idle: Mutex<Vec<Compiler>>,
}

impl Compilers {
    /// Compiles `sources` into `folder`, in their order. The caller holds a permit, which bounds the processes too.
    pub fn compile(
        &self,
        store: &Store,
        python: &Path,
        sources: impl Iterator<Item = Result<Source>>,
        folder: &Path,
    ) -> Result<()> {
        let idle = locked(&self.idle).pop();
        let mut compiler = match idle {
            Some(compiler) => compiler,
            None => Compiler::start(store, python)?,
        };
        write_job(&compiler.job(), sources, folder)?;
        compiler.do_job()?;
        locked(&self.idle).push(compiler);
        Ok(())
    }
}

/// It ends when its input does, so it does not outlive a killed `mxb` by more than one job.
struct Compiler {
    python: PathBuf,
    child: Child,
    requests: PipeWriter,
    /// Its complaints come this way too, since a full disk is a likely cause of them.
    answers: BufReader<PipeReader>,
    /// Holds the job.
    scratch: TempDir,
}

impl Compiler {
    fn start(store: &Store, python: &Path) -> Result<Self> {
        let scratch = store.scratch()?;
        let (input, requests) = std::io::pipe()?;
        let (answers, output) = std::io::pipe()?;
        let mut command = command(python, COMPILER_OF_LISTED, scratch.path(), Path::new(JOB));
        command.stdin(input).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = command.spawn().on_path("start", python)?;
        Ok(Self { python: python.to_owned(), child, requests, answers: BufReader::new(answers), scratch })
    }

    fn job(&self) -> PathBuf {
        self.scratch.path().join(JOB)
    }

    fn do_job(&mut self) -> Result<()> {
        let hold = Hold::on_group(&self.child)?;
        // If the process has ended, its last words say why.
        let _ = self.requests.write_all(b"\n");
        let mut complaints = Vec::new();
        self.answers.read_until(0, &mut complaints)?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        drop(hold);
        process::check_interrupt()?;
        let status = match answer.trim().parse() {
            // Without the job, its pages are never written to the disk.
            Ok(0) => return std::fs::remove_file(self.job()).on_path("remove", &self.job()),
            Ok(of_fork) => ExitStatus::from_raw(of_fork),
            Err(_) => self.child.wait().context(|| "cannot wait for Python")?,
        };
        complaints.retain(|byte| *byte != 0);
        Err(process::failure(self.python.as_os_str(), &Output { status, stdout: Vec::new(), stderr: complaints }))
    }
}

impl Drop for Compiler {
    fn drop(&mut self) {
        // Each fails only if the process has been waited for already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn write_job(job: &Path, sources: impl Iterator<Item = Result<Source>>, folder: &Path) -> Result<()> {
    let mut output = BufWriter::new(files::create(job, false)?);
    let folder = std::path::absolute(folder).on_path("find", folder)?;
    let name = folder.as_os_str().as_encoded_bytes();
    writeln!(output, "{}", name.len()).on_path("write", job)?;
    output.write_all(name).on_path("write", job)?;
    for source in sources {
        let Source { installed, target, text } = source?;
        writeln!(output, "{installed}\n{target}\n{}", text.len()).on_path("write", job)?;
        output.write_all(&text).on_path("write", job)?;
    }
    output.flush().on_path("write", job)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_that_ends_without_an_answer_has_compiled_nothing_whatever_its_status() {
        let cache = tempfile::tempdir().unwrap();
        let store = Store::new(cache.path());
        for (program, code) in [("/usr/bin/true", 0), ("/usr/bin/false", 1)] {
            let result = Compilers::default().compile(&store, Path::new(program), std::iter::empty(), cache.path());
            assert_eq!(result.unwrap_err().to_string(), format!("`{program}` exited with code {code}"));
        }
    }

    #[test]
    fn bytecode_that_cannot_be_written_is_an_error_with_its_cause() {
        let cache = tempfile::tempdir().unwrap();
        let found = process::succeed(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]));
        let python = PathBuf::from(found.unwrap().trim());
        let compilers = Compilers::default();
        let store = Store::new(cache.path());
        let compile_to = |target: &str| {
            let source = Source { installed: "/a.py".to_owned(), target: target.to_owned(), text: b"a = 1".to_vec() };
            compilers.compile(&store, &python, std::iter::once(Ok(source)), cache.path())
        };
        let error = compile_to("/dev/full").unwrap_err().to_string();
        assert!(error.contains("No space left on device"), "{error}");
        compile_to("a.pyc").unwrap();
        assert!(cache.path().join("a.pyc").exists());
    }
}
