//! A Docker engine, through bollard, behind blocking calls.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bollard::errors::Error as DockerError;
use bollard::models::{BuildInfo, ContainerConfig, ContainerCreateBody, HostConfig};
use bollard::query_parameters as options;
use bollard::{Docker, body_try_stream};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::runtime::Runtime;

use crate::base::digest::Digest;
use crate::base::error::{Context, Error, Result};
use crate::base::host::Host;
use crate::base::process;
use crate::error;

const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// The engine answers a load or a commit only when it has finished with it.
const WORK_TIMEOUT: Duration = Duration::from_secs(2 * 60 * 60);
const PIECE: u64 = 256 << 10;
const DENIED_HELP: &str =
    "add yourself to the docker group with `sudo usermod -aG docker $USER`, then start a new shell";
const MISSING_HELP: &str = "start Docker, or set DOCKER_HOST to a unix:// or tcp:// address; only `load`, `steps`, \
                            `apt-scripts`, Dockerfiles, local bases and native builds need it";

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    runtime: Arc<Runtime>,
}

pub struct EngineImage {
    pub id: Digest,
    /// Diff ids.
    pub layers: Vec<String>,
    pub platform: String,
}

/// What a container runs, as root. It starts from the image's own environment and folder.
#[derive(Default)]
pub struct Job<'a> {
    pub arguments: Vec<String>,
    pub env: Vec<String>,
    pub workdir: Option<String>,
    /// A tar that is unpacked at `/` first.
    pub files: Option<&'a Path>,
    pub network: Option<&'a str>,
}

/// A container that has ended. It is removed when this is dropped.
pub struct Container<'a> {
    engine: &'a Engine,
    id: String,
}

fn address(host: &Host) -> String {
    let rootless = host.variable("XDG_RUNTIME_DIR").map(|folder| Path::new(folder).join("docker.sock"));
    let desktop = host
        .home
        .iter()
        .flat_map(|home| [".docker/run/docker.sock", ".docker/desktop/docker.sock"].map(|path| home.join(path)));
    let system = PathBuf::from("/var/run/docker.sock");
    let socket =
        [system.clone()].into_iter().chain(rootless).chain(desktop).find(|path| path.exists()).unwrap_or(system);
    host.variable("DOCKER_HOST").map_or_else(|| format!("unix://{}", socket.display()), str::to_owned)
}

/// bollard hides the cause, and takes a socket in a closed folder for a missing one.
fn is_denied(address: &str) -> bool {
    let attempt = address.strip_prefix("unix://").map(UnixStream::connect);
    matches!(attempt, Some(Err(error)) if error.kind() == ErrorKind::PermissionDenied)
}

fn convert(error: DockerError) -> Error {
    match error {
        DockerError::DockerResponseServerError { message, .. } | DockerError::DockerStreamError { error: message } => {
            error!("Docker says: {}", message.trim())
        }
        other => other.into(),
    }
}

fn pieces(mut reader: impl Read + Send + 'static) -> impl Stream<Item = std::io::Result<Bytes>> + Send + 'static {
    futures::stream::iter(std::iter::from_fn(move || {
        let mut piece = Vec::with_capacity(PIECE as usize);
        (&mut reader).take(PIECE).read_to_end(&mut piece).map(|count| (count > 0).then(|| piece.into())).transpose()
    }))
}

impl Engine {
    pub fn connect(host: &Host, runtime: Arc<Runtime>) -> Result<Self> {
        let address = address(host);
        let connected = runtime.block_on(async {
            Docker::connect_with_host(&address)?.with_timeout(PING_TIMEOUT).negotiate_version().await
        });
        let docker = connected.map_err(|error| {
            let (error, help) = match is_denied(&address) {
                true => (error!("permission denied"), DENIED_HELP),
                false => (convert(error), MISSING_HELP),
            };
            error.within(format!("cannot reach a Docker engine at {address}")).help(help)
        })?;
        Ok(Self { docker: docker.with_timeout(WORK_TIMEOUT), runtime })
    }

    /// Waits for a call, or for Ctrl-C.
    fn call<T>(&self, call: impl Future<Output = Result<T, DockerError>>) -> Result<T> {
        let interruption = async {
            while !process::interrupted() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.runtime.block_on(async {
            tokio::select! {
                result = call => result.map_err(convert),
                () = interruption => Err(Error::interrupted()),
            }
        })
    }

    pub fn inspect(&self, name: &str) -> Result<Option<EngineImage>> {
        let found = self.call(async {
            match self.docker.inspect_image(name).await {
                Err(DockerError::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
                other => other.map(Some),
            }
        })?;
        let Some(image) = found else { return Ok(None) };
        let platform = format!("{}/{}", image.os.unwrap_or_default(), image.architecture.unwrap_or_default());
        Ok(Some(EngineImage {
            id: image.id.unwrap_or_default().parse()?,
            layers: image.root_fs.and_then(|root| root.layers).unwrap_or_default(),
            platform,
        }))
    }

    pub fn is_unnamed(&self, id: &Digest) -> bool {
        self.call(self.docker.inspect_image(&id.to_string()))
            .is_ok_and(|image| image.repo_tags.unwrap_or_default().is_empty())
    }

    /// How many of `layers`, from the bottom, the engine has. It keeps a layer only on top of the same lower ones.
    pub fn shared_layers(&self, layers: &[String]) -> Result<usize> {
        let mut most = 0;
        for summary in self.call(self.docker.list_images(None::<options::ListImagesOptions>))? {
            let own = self.inspect(&summary.id)?.map(|image| image.layers).unwrap_or_default();
            most = most.max(own.iter().zip(layers).take_while(|(own, wanted)| own == wanted).count());
        }
        Ok(most)
    }

    pub fn tag(&self, image: &Digest, repository: &str, tag: &str) -> Result<()> {
        let options = options::TagImageOptions { repo: Some(repository.to_owned()), tag: Some(tag.to_owned()) };
        self.call(self.docker.tag_image(&image.to_string(), Some(options)))
    }

    /// Removes a name, and the image if that was its last. The layers below it stay for the next build.
    pub fn remove(&self, name: &str) -> Result<()> {
        self.call(self.docker.remove_image(
            name,
            Some(options::RemoveImageOptions { noprune: true, ..Default::default() }),
            None,
        ))
        .map(drop)
    }

    pub fn load(&self, archive: impl Read + Send + 'static) -> Result<()> {
        let options = options::ImportImageOptions { quiet: true, ..Default::default() };
        self.call(
            self.docker
                .import_image(options, body_try_stream(pieces(archive)), None)
                .try_for_each(|_| async { Ok(()) }),
        )
    }

    /// Gives `read` the image as `docker save` writes it.
    pub fn save<T>(&self, image: &Digest, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        let name = image.to_string();
        read(&mut Download { engine: self, stream: Box::pin(self.docker.export_image(&name)), piece: Bytes::new() })
    }

    /// Builds a Dockerfile inside the tar `context`, and returns the image's id.
    pub fn build(
        &self,
        context: &Path,
        dockerfile: &str,
        arguments: HashMap<String, String>,
        target: Option<&str>,
        platform: String,
        mut print: impl FnMut(&str),
    ) -> Result<Digest> {
        let options = options::BuildImageOptions {
            dockerfile: dockerfile.to_owned(),
            buildargs: Some(arguments),
            target: target.unwrap_or("").to_owned(),
            platform,
            rm: true,
            forcerm: true,
            ..Default::default()
        };
        let (body, mut id) = (body_try_stream(pieces(File::open(context).on_path("read", context)?)), None);
        self.call(self.docker.build_image(options, None, Some(body)).try_for_each(|info: BuildInfo| {
            info.stream
                .iter()
                .flat_map(|text| text.lines())
                .filter(|line| !line.trim().is_empty())
                .for_each(&mut print);
            id = info.aux.and_then(|aux| aux.id).or(id.take());
            async { Ok(()) }
        }))?;
        id.ok_or_else(|| error!("Docker built no image"))?.parse()
    }

    /// Runs a job to its end, and fails with its last lines unless it succeeds.
    pub fn run(&self, image: &Digest, job: &Job<'_>, mut print: impl FnMut(&str)) -> Result<Container<'_>> {
        let (program, arguments) = job.arguments.split_at(job.arguments.len().min(1));
        let body = ContainerCreateBody {
            image: Some(image.to_string()),
            entrypoint: Some(program.to_vec()),
            cmd: Some(arguments.to_vec()),
            env: Some(job.env.clone()),
            user: Some("0:0".to_owned()),
            working_dir: job.workdir.clone(),
            host_config: Some(HostConfig { network_mode: job.network.map(str::to_owned), ..Default::default() }),
            ..Default::default()
        };
        // Not interruptible, so that a container is never made without being removed.
        let container = Container {
            engine: self,
            id: self.runtime.block_on(self.docker.create_container(None, body)).map_err(convert)?.id,
        };
        if let Some(files) = job.files {
            let options = options::UploadToContainerOptions { path: "/".to_owned(), ..Default::default() };
            self.call(self.docker.upload_to_container(
                &container.id,
                Some(options),
                body_try_stream(pieces(File::open(files).on_path("read", files)?)),
            ))?;
        }
        self.call(self.docker.start_container(&container.id, None))?;
        let mut last = std::collections::VecDeque::new();
        let options = options::LogsOptions { follow: true, stdout: true, stderr: true, ..Default::default() };
        self.call(self.docker.logs(&container.id, Some(options)).try_for_each(|output| {
            for line in output.to_string().lines() {
                print(line);
                last.push_back(format!("\n  {}", crate::base::text::shorten(line, 300)));
                last.drain(..last.len().saturating_sub(10));
            }
            async { Ok(()) }
        }))?;
        let code = self.call(async {
            match self.docker.wait_container(&container.id, None).next().await {
                Some(Err(DockerError::DockerContainerWaitError { code, .. })) => Ok(code),
                ended => Ok(ended.transpose()?.map_or(-1, |ended| ended.status_code)),
            }
        })?;
        if code == 0 {
            Ok(container)
        } else {
            Err(error!("it exited with code {code}{}", last.into_iter().collect::<String>()))
        }
    }
}

impl Container<'_> {
    /// Makes an image of the container, and returns its id.
    pub fn commit(&self) -> Result<Digest> {
        let options = options::CommitContainerOptions { container: Some(self.id.clone()), ..Default::default() };
        self.engine.call(self.engine.docker.commit_container(options, ContainerConfig::default()))?.id.parse()
    }

    /// Writes a folder of the container as a tar.
    pub fn download(&self, path: &str, output: &mut impl Write) -> Result<()> {
        let options = options::DownloadFromContainerOptions { path: path.to_owned() };
        let stream = Box::pin(self.engine.docker.download_from_container(&self.id, Some(options)));
        Ok(std::io::copy(&mut Download { engine: self.engine, stream, piece: Bytes::new() }, output).map(drop)?)
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        let options = options::RemoveContainerOptions { force: true, v: true, ..Default::default() };
        let _ = self.engine.runtime.block_on(self.engine.docker.remove_container(&self.id, Some(options)));
    }
}

struct Download<'a, S> {
    engine: &'a Engine,
    stream: S,
    piece: Bytes,
}

impl<S: Stream<Item = Result<Bytes, DockerError>> + Unpin> Read for Download<'_, S> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        while self.piece.is_empty() {
            match self.engine.call(self.stream.try_next()).map_err(|error| std::io::Error::other(error.to_string()))? {
                Some(piece) => self.piece = piece,
                None => return Ok(0),
            }
        }
        self.piece.split_to(buffer.len().min(self.piece.len())).as_ref().read(buffer)
    }
}
